"""Faster R-CNN and Mask R-CNN, whole, against torchvision in fp16. RTX has no NMS layer, so ONNX is no route."""

import argparse
import copy
from typing import Any

import torch
import torchvision

import trtdsl as td
import zoo
from tests.zoo.seeded import images
from tests.zoo.test_rcnn import lively, matched
from trtdsl.runtime.timing import race

from . import subjects
from .tables import Table, times
from .turns import Job, Measurement, alone_on_the_gpu

NAMES = "fasterrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn"
SIZE, BATCHES = (800, 1088), (1, 4)


def _peer(model: Any, compiles: bool) -> Any:
    """Without its resizing of pictures and masks, which the engine doesn't do either."""
    model = copy.deepcopy(model).to(memory_format=torch.channels_last)
    if compiles:  # the rest has shapes that depend on the data
        model.backbone.compile(dynamic=False)
        model.rpn.head.compile(dynamic=False)

    def run(x: torch.Tensor, half: bool = True) -> Any:
        batch = torchvision.models.detection.image_list.ImageList(x, [SIZE] * len(x))
        with torch.autocast("cuda", enabled=half):
            maps = model.backbone(x.contiguous(memory_format=torch.channels_last))
            return model.roi_heads(maps, model.rpn(batch, maps)[0], batch.image_sizes)[0]

    return run


def detector(name: str, batch: int) -> Measurement:
    options = {"weights_backbone": None, "image_mean": [0] * 3, "image_std": [1] * 3}
    (x,) = subjects.on_device([images(batch, *SIZE)])
    reference = lively(torchvision.models.get_model(name, **options).cuda(), x)
    model = zoo.load(name, {key: value.cpu() for key, value in reference.state_dict().items()}, score_threshold=0.05)
    engine = td.build(model, td.Input("image", tuple(x.shape)), precision="fp16", check=False)
    torch.backends.cudnn.benchmark, peers = True, [_peer(reference, compiles) for compiles in (False, True)]
    with alone_on_the_gpu():
        peers[0](x)
    expected = {key: value.float().cpu() for key, value in peers[0](x, half=False)[0].items()}
    theirs = {key: value.float().cpu().numpy() for key, value in peers[1](x)[0].items()}
    found = [engine(x.cpu().numpy()), {"boxes": theirs["boxes"][None], "classes": theirs["labels"][None]}]
    agreeing = [len(set(matched(each, 0, expected)[1])) for each in found]
    yield
    calls = [subjects.settled(engine, x), *(lambda peer=peer: peer(x) for peer in peers)]
    ms = race(list(map(subjects.torch_timer, calls)), 0.2)
    return {"name": name, "batch": batch, "ms": ms, "agreeing": agreeing, "objects": len(expected["boxes"])}


def jobs(args: argparse.Namespace) -> list[Job]:
    return [Job(detector, (name, batch), 5) for name in NAMES for batch in BATCHES]


def report(results: list[dict[str, Any]]) -> list[Table]:
    table: Table = [("Model", "Batch", "trtdsl", "torchvision", "Speedup", "Compiled", "Speedup", "Same objects")]
    for result in results:
        ours, eager, compiled = result["ms"]
        same = "{} and {} of {}".format(*result["agreeing"], result["objects"])
        cells = ours, eager, times(eager / ours), compiled, times(compiled / ours), same
        table.append((f"`{result['name']}`", result["batch"], *cells))
    return [table]
