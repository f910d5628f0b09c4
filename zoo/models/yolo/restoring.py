"""From a checkpoint and a user's options to a loaded YOLO."""

import copy
import dataclasses
import warnings
from typing import Any

import trtdsl as td
from trtdsl import nn

from ..selection import Selection
from . import heads, records
from .described import DescribedYOLO
from .rebuilding import class_for, full_name, rebuild
from .resemblance import is_stock, stock_options
from .stock import YOLO

Restored = tuple[nn.Module, dict[str, Any]]

_SELECTING = [field.name for field in dataclasses.fields(Selection)]
_CHECKED = "num_classes", "scale"  # the checkpoint decides these
_OPTIONS = "nms", *_SELECTING, "end_to_end", *_CHECKED
# They hold a model without changing what it computes.
_WRAPPERS = "torch.", "ultralytics.", "models.common.AutoShape", "models.common.DetectMultiBackend"


def restore_any(checkpoint: Any, options: dict[str, Any]) -> Restored:
    """The model that a checkpoint describes, or else the stock detector that its keys fit."""
    _check_names(options)
    if root := _root(checkpoint):
        return _described(root, checkpoint, options)
    advice = "pass the .pt that training wrote, which records the architecture"
    if not (found := stock_options(checkpoint)):
        raise td.CheckpointError(
            f"{checkpoint.source} describes no YOLO, and its keys aren't a stock YOLOv8 or YOLO11 detector's; {advice}"
        )
    _check_agreement(options, found, checkpoint.source)
    try:
        model = _stock(options, found).load(checkpoint)
    except td.CheckpointError as error:
        raise td.CheckpointError(
            f"{checkpoint.source} holds only weights, and not a stock detector's; {advice}.\n{error}"
        ) from None
    return model, {name: found[name] for name in _CHECKED}


def restore_named(checkpoint: Any, options: dict[str, Any]) -> Restored | None:
    """For a stock model's name: a `YOLO` if that is what the checkpoint describes, and otherwise what it describes."""
    if not (root := _root(checkpoint)):
        return None
    _check_names(options)
    if class_for(root) is None and not root.package.startswith("ultralytics."):
        # Such a subclass mostly changes the loss, and released programs load it under these names.
        warnings.warn(f"the layers of the {full_name(root)} are built without any forward of its own", stacklevel=2)
        root = copy.copy(root)
        root.package, root.kind = "ultralytics.nn.tasks", "DetectionModel"
    described, found = _described(root, checkpoint, options)
    if fitting := stock_options(checkpoint):
        model = _stock(options, fitting | {"end_to_end": None})
        if is_stock(described, model):
            model.names, model.size = described.names, described.size
            return model.load(checkpoint), {name: fitting[name] for name in _CHECKED}
    return described, found


def _stock(options: dict[str, Any], found: dict[str, Any]) -> YOLO:
    """An unloaded stock detector. What was found overrides the options, which agree with it or are None."""
    return YOLO(**found, **{name: value for name, value in options.items() if name not in found})


def _check_names(options: dict[str, Any]) -> None:
    if unknown := set(options) - set(_OPTIONS):
        raise td.ArgumentError(f"YOLO has no option {min(unknown)!r}; it takes {', '.join(_OPTIONS)}")


def _check_agreement(options: dict[str, Any], found: dict[str, Any], source: str) -> None:
    for name in _CHECKED:
        if name in found and options.get(name) not in (None, found[name]):
            raise td.CheckpointError(
                f"{name}={options[name]!r} was asked for, but {source} has {name}={found[name]!r}; leave the option out"
            )


def _root(checkpoint: Any) -> Any:
    """The saved module whose `model` lists the layers, each with its sources in `f`. None if there are only weights."""
    saved = checkpoint.module
    foreign: list[str] = []
    while saved is not None:
        layers = saved.children["model"].children.values() if "model" in saved.children else ()
        if any("f" in layer.attributes for layer in layers):
            if foreign:
                warnings.warn(
                    f"only the YOLO inside the {foreign[0]} is built, without that class's own forward",
                    stacklevel=2,
                )
            return saved
        if len(saved.children) != 1:
            break
        foreign += [] if full_name(saved).startswith(_WRAPPERS) else [full_name(saved)]
        (saved,) = saved.children.values()
    # Its keys might fit a stock model, while its modules compute something else.
    if saved is not None and any(".cv2." in key for key in checkpoint):
        raise td.CheckpointError(
            f"{checkpoint.source} is a {full_name(checkpoint.module)}, which doesn't record how a YOLO's layers are "
            "wired; pass the YOLO model itself, or its state_dict() if it is a stock YOLOv8 or YOLO11 detector"
        )
    return None


def _described(root: Any, checkpoint: Any, options: dict[str, Any]) -> tuple[DescribedYOLO, dict[str, Any]]:
    model, source = rebuild(root, checkpoint.source), checkpoint.source
    model.sources = [
        _sources(layer, index, source) for index, layer in enumerate(root.children["model"].children.values())
    ]
    head = model.model[-1]
    classifies = isinstance(head, heads.Classify)
    model.task, model.gives_probabilities = head.task, classifies and head.gives_probabilities
    model.num_classes = head.linear.out_features if classifies else head.nc
    model.stride = 1 if classifies else max(head.strides)
    model.keypoint_shape = (head.kpt_shape[0], head.kpt_shape[1]) if isinstance(head, heads.Pose) else None
    model.names = records.class_names(root, model.num_classes)
    model.size = records.training_size(root, checkpoint.metadata, model.stride)
    model.channels = records.input_channels(root, model)
    model.preprocessing = records.classifier_preprocessing(root, model) if classifies else None
    model.nms = bool(options.get("nms", True)) and not classifies
    model.selection = Selection(**{name: options[name] for name in _SELECTING if name in options})
    model.end_to_end = _end_to_end(head, options.get("end_to_end"), model.nms, source)
    if isinstance(head, heads.Detect):
        head.max_det = options.get("max_detections", head.max_det)

    scale = records.fields(root.attributes.get("yaml")).get("scale") or (stock_options(checkpoint) or {}).get("scale")
    found = {"num_classes": model.num_classes} | ({"scale": str(scale)} if scale else {})
    _check_agreement(options, found, source)
    return model.load(checkpoint), found | ({} if model.task == "detect" else {"task": model.task})


def _sources(layer: Any, index: int, source: str) -> int | list[int]:
    taken = layer.attributes.get("f")
    each = list(taken) if isinstance(taken, list | tuple) else [taken]
    if not all(isinstance(one, int) and (one == -1 or -index <= one < index) for one in each):
        raise td.CheckpointError(
            f"layer {index} in {source} doesn't say which earlier layers it takes (its f is {taken!r}); "
            "if it replaced another layer, give it that one's f and i before saving"
        )
    return taken if isinstance(taken, int) else each


def _end_to_end(head: Any, wanted: bool | None, nms: bool, source: str) -> bool:
    """Ultralytics' predictor takes the one-to-many branch if it can, and its bare model the one that it was set to."""
    available = [each for each in (False, True) if head.has_branch(each)] if isinstance(head, heads.Detect) else [False]
    if wanted is None:
        return available[-1] if not nms and getattr(head, "_end2end", False) else available[0]
    if bool(wanted) not in available:
        lack = "has no one-to-one head" if wanted else "lost its one-to-many head when it was fused"
        raise td.ArgumentError(f"end_to_end={wanted} is impossible, since {source} {lack}; leave the option out")
    return bool(wanted)
