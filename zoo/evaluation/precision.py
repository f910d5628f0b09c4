"""Average precision, from pycocotools."""

import contextlib
import io
from collections import defaultdict
from typing import Any

import numpy as np

MOST_DETECTIONS = 300
COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000

Annotation = dict[str, Any]


class Precision:
    """Matches one image at a time, so that only the matches are kept. `kind` is bbox, segm or keypoints."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._matches: dict[int, list[dict[str, Any]]] = defaultdict(list)

    def _evaluator(self, classes: list[int], pictures: int) -> Any:
        from pycocotools.cocoeval import COCOeval

        evaluator = COCOeval(iouType=self._kind)
        params = evaluator.params
        params.catIds, params.imgIds = classes, list(range(pictures))
        params.maxDets, params.areaRng, params.areaRngLbl = [MOST_DETECTIONS], [[-np.inf, np.inf]], ["all"]
        return evaluator

    def add(self, truths: list[Annotation], found: list[Annotation]) -> None:
        """Takes an image's labelled and predicted objects, as COCO's annotations with any masks in RLE."""
        if not truths and not found:
            return
        evaluator = self._evaluator(sorted({each["category_id"] for each in truths + found}), 1)
        if self._kind == "keypoints":
            count = len((truths + found)[0]["keypoints"]) // 3
            evaluator.params.kpt_oks_sigmas = COCO_SIGMAS if count == 17 else np.full(count, 1 / count)
        with contextlib.redirect_stdout(io.StringIO()):
            evaluator.cocoGt, evaluator.cocoDt = _indexed(truths), _indexed(found)
            evaluator.evaluate()
        for match in evaluator.evalImgs:
            kept = {key: np.asarray(match[key], bool) for key in ("dtMatches", "dtIgnore", "gtIgnore")}
            self._matches[int(match["category_id"])].append(kept | {"dtScores": np.array(match["dtScores"])})

    def by_class(self) -> dict[int, np.ndarray]:
        """For each class that has labels, its AP at the overlaps 0.5, 0.55, ... 0.95."""
        averages = {}
        for label, matches in self._matches.items():
            evaluator = self._evaluator([label], len(matches))
            evaluator.evalImgs, evaluator._paramsEval = matches, evaluator.params
            with contextlib.redirect_stdout(io.StringIO()):
                evaluator.accumulate()
            precision = evaluator.eval["precision"][:, :, 0, 0, 0]  # `summarize` knows only 100 detections
            if precision.min() >= 0:
                averages[label] = precision.mean(1).round(12)  # it adds an epsilon to each divisor
        return averages


def _indexed(annotations: list[Annotation]) -> Any:
    from pycocotools.coco import COCO

    coco = COCO()
    numbered = [each | {"id": number, "image_id": 0} for number, each in enumerate(annotations, 1)]  # 0 means no match
    coco.dataset = {"images": [{"id": 0, "width": 0, "height": 0}], "annotations": numbered}  # an RLE has its own size
    coco.createIndex()
    return coco
