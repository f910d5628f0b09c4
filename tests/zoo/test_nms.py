import numpy as np
import pytest
import torch
from torchvision.ops import nms

import trtdsl as td

BATCH, COUNT = td.Dim("batch", 1, 4, 4), td.Dim("n", 1, 500, 9000)
INPUTS = td.Input("boxes", (BATCH, COUNT, 4)), td.Input("scores", (BATCH, COUNT))
CLASSES = td.Input("classes", (BATCH, COUNT), "int64")


def candidates(n, field):
    """Whole numbers, so that no overlap depends on rounding. The four images have ever fewer good scores."""
    random = np.random.default_rng(n)
    corners = random.integers(0, field, (4, n, 2))
    boxes = np.concatenate([corners, corners + random.integers(20, 40, (4, n, 2))], axis=2)
    scores = random.permuted(np.tile(np.arange(1, n + 1) / n, (4, 1)), axis=1) - [[0], [0.5], [0.8], [2]]
    return np.float32(boxes), np.float32(scores), random.integers(0, 3, (4, n))


def by_torchvision(boxes, scores, classes, iou, threshold, most):
    good = np.flatnonzero(scores > np.float32(threshold))
    apart = boxes + np.float32(2000 * classes[:, None])
    return good[nms(torch.tensor(apart[good]), torch.tensor(scores[good]), iou).numpy()][:most]


def test_matches_torchvision(runner):
    run = runner(td.trace(lambda *inputs: td.nms(*inputs, 0.25, 0.1, 100), *INPUTS, CLASSES))
    counts = set()
    # Sparse and crowded fields; more candidates than a tile, a block and shared memory hold.
    for n, field in (1, 10), (33, 500), (500, 60), (1500, 30), (8400, 40), (8400, 1000):
        inputs = candidates(n, field)
        for boxes, scores, classes, count, *results in zip(*inputs, *run(*inputs)):
            kept = by_torchvision(boxes, scores, classes, 0.25, 0.1, 100)
            counts.add(count)
            assert count == len(kept)
            for result, given, filler in zip(results, (boxes, scores, classes), (0, 0, -1)):
                assert np.array_equal(result[:count], given[kept])
                assert (result[count:] == filler).all()
    assert {0, 1, 100} < counts


def test_ties_nan_negative_scores_and_empty_boxes(runner):
    boxes = np.float32([[[0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 30, 30], [5, 5, 5, 5], [5, 5, 5, 5], [40, 0, 50, 9]]])
    scores = np.float32([[0.5, 0.5, np.nan, -2, -1, 0]])
    network = td.trace(lambda *inputs: td.nms(*inputs, score_threshold=-3, max_detections=5), *INPUTS, precision="fp16")
    count, kept, kept_scores, classes = runner(network)(boxes, scores)
    assert count == 4
    assert np.array_equal(kept[0, :4], boxes[0, [0, 5, 4, 3]])
    assert kept_scores.tolist() == [[0.5, 0, -1, -2, 0]]
    assert classes.tolist() == [[0, 0, 0, 0, -1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda boxes, scores: td.nms(boxes[0], scores[0]), r"boxes of \(batch, n, 4\)"),
        (lambda boxes, scores: td.nms(boxes[..., :3], scores), r"boxes of \(batch, n, 4\)"),
        (lambda boxes, scores: td.nms(boxes, scores[:, 1:]), r"\(2, 4\)"),
        (lambda boxes, scores: td.nms(boxes, scores, max_detections=0), "max_detections"),
        (lambda boxes, scores: td.nms(boxes, scores, iou_threshold=45), "iou_threshold"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(td.Error, match=message):
        td.trace(call, td.Input("boxes", (2, 5, 4)), td.Input("scores", (2, 5)))
