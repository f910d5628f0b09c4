"""Every model's name, file, task, default weights and preprocessing."""

import difflib
import importlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import trtdsl as td


@dataclass(frozen=True)
class Entry:
    """A classifier's preprocessing is that of torchvision's DEFAULT weights."""

    family: str  # the module that defines a function of the model's name
    resize: int = 256  # the shorter side, before the centre is cropped to `size`; 0 stretches the whole picture
    size: int | str = 224  # the default of --size
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    task: str = "classification"  # the module in zoo.tasks
    weights: str | None = None


# For those that were trained on pixels from -1 to 1, and from 0 to 1.
SIGNED: dict[str, Any] = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
UNIT: dict[str, Any] = {"mean": (0, 0, 0), "std": (1, 1, 1)}
MNIST_WEIGHTS = str(Path(__file__).parent.parent / "weights" / "mnist.safetensors")

_GROUPS = {
    "mnist": Entry("mnist", size=28, mean=(0,), std=(1,), task="digits", weights=MNIST_WEIGHTS),
    "resnet18": Entry("resnet", weights="timm/resnet18.a1_in1k"),
    "resnet34": Entry("resnet"),
    "resnet50": Entry("resnet", 232, weights="timm/resnet50.a1_in1k"),
    "resnet101 resnet152 resnext50_32x4d resnext101_32x8d resnext101_64x4d": Entry("resnet", 232),
    "wide_resnet50_2 wide_resnet101_2": Entry("resnet", 232),
    "alexnet": Entry("alexnet"),
    "vgg11 vgg13 vgg16 vgg19 vgg11_bn vgg13_bn vgg16_bn vgg19_bn": Entry("vgg"),
    "googlenet": Entry("googlenet", **SIGNED),
    "inception_v3": Entry("inception", 342, 299, **SIGNED),
    "squeezenet1_0 squeezenet1_1": Entry("squeezenet"),
    "densenet121 densenet161 densenet169 densenet201": Entry("densenet"),
    "mobilenet_v2 mobilenet_v3_large": Entry("mobilenet", 232),
    "mobilenet_v3_small": Entry("mobilenet"),
    "mnasnet0_5": Entry("mnasnet"),
    "mnasnet0_75": Entry("mnasnet", 232),
    "mnasnet1_0": Entry("mnasnet"),
    "mnasnet1_3": Entry("mnasnet", 232),
    "shufflenet_v2_x0_5 shufflenet_v2_x1_0": Entry("shufflenet"),
    "shufflenet_v2_x1_5 shufflenet_v2_x2_0": Entry("shufflenet", 232),
    "efficientnet_b0": Entry("efficientnet", 256, 224, "bicubic"),
    "efficientnet_b1": Entry("efficientnet", 255, 240),
    "efficientnet_b2": Entry("efficientnet", 288, 288, "bicubic"),
    "efficientnet_b3": Entry("efficientnet", 320, 300, "bicubic"),
    "efficientnet_b4": Entry("efficientnet", 384, 380, "bicubic"),
    "efficientnet_b5": Entry("efficientnet", 456, 456, "bicubic"),
    "efficientnet_b6": Entry("efficientnet", 528, 528, "bicubic"),
    "efficientnet_b7": Entry("efficientnet", 600, 600, "bicubic"),
    "convnext_tiny": Entry("convnext", 236),
    "convnext_small": Entry("convnext", 230),
    "convnext_base convnext_large": Entry("convnext", 232),
    "swin_t": Entry("swin", 232, 224, "bicubic"),
    "swin_s": Entry("swin", 246, 224, "bicubic"),
    "swin_b": Entry("swin", 238, 224, "bicubic"),
    "vit_b_16": Entry("vit", weights="google/vit-base-patch16-224"),
    "vit_b_32": Entry("vit"),
    "vit_l_16": Entry("vit", 242),
    "vit_l_32": Entry("vit"),
    "yolov8 yolov8n yolov8s yolov8m yolov8l yolov8x": Entry("yolo", size=640, task="letterbox_detection", **UNIT),
    "yolo11 yolo11n yolo11s yolo11m yolo11l yolo11x": Entry("yolo", size=640, task="letterbox_detection", **UNIT),
    "detr_resnet50": Entry("detr", size="64:800:1333", task="query_detection", weights="facebook/detr-resnet-50"),
    "unet": Entry("unet", size=512, interpolation="bicubic", task="segmentation", **UNIT),
    "all_minilm_l6_v2": Entry(
        "bert", size="2:32:256", task="sentences", weights="sentence-transformers/all-MiniLM-L6-v2"
    ),
}
_ENTRIES = {name: entry for group, entry in _GROUPS.items() for name in group.split()}


def names() -> list[str]:
    """The names that `create` and `load` take."""
    return list(_ENTRIES)


def find(name: str) -> Entry:
    if name not in _ENTRIES:
        near = difflib.get_close_matches(str(name).lower(), _ENTRIES, cutoff=0.4)
        hint = f"did you mean {' or '.join(near)}? " if near else ""
        raise td.ArgumentError(f"the zoo has no model {name!r}; {hint}`python -m zoo` lists them")
    return _ENTRIES[name]


def task_of(entry: Entry) -> Any:
    return importlib.import_module(f"{__package__}.tasks.{entry.task}").Task


def as_trained(entry: Entry, weights: str | None, model: Any) -> Entry:
    """The entry with the preprocessing that goes with these weights."""
    if getattr(model, "from_transformers", False):
        return replace(entry, resize=0, **SIGNED)
    if (weights or "").removeprefix("hf://").startswith("timm/resnet"):
        return replace(entry, resize=235, interpolation="bicubic")
    return entry
