"""`zoo.build`: the command's --build, for Python."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import trtdsl as td

from ..predictor import Predictor
from ..tasks import task_of
from . import arguments, making, saved

Size = int | str | td.Dim


def build(
    name: str,
    weights: str | os.PathLike[str] | None = None,
    *,
    entry: str | None = None,
    rename: Sequence[str] = (),
    drop: Sequence[str] = (),
    model_options: Mapping[str, Any] | None = None,
    precision: str = "fp16",
    module_precision: Mapping[str, str] | None = None,
    calibration: str | os.PathLike[str] | None = None,
    batch: Size = 1,
    size: Size | tuple[Size, Size] | None = None,
    uint8: bool = False,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    labels: Sequence[str] | str | os.PathLike[str] | None = None,
    threshold: float | None = None,
    iou: float | None = None,
    max_detections: int | None = None,
    plain: bool = False,
    bgr: bool = False,
    simulate: bool = False,
    **options: Any,
) -> Predictor:
    """Builds an engine for a model of the zoo, and returns its predictor.

    The arguments are the options of `python -m zoo`, and `size` may be (height, width). Others, such as `kernels`, go
    to `Network.build`. With `simulate`, no engine is built, and the predictor runs on the simulator.
    """
    if not isinstance(weights, str | os.PathLike | None):
        raise td.ArgumentError(f"weights is a path or a Hugging Face id, but got a {type(weights).__name__}; save it")
    if unknown := set(options) - {field.name for field in dataclasses.fields(td.BuildOptions)}:
        raise td.ArgumentError(f"zoo.build has no option {min(unknown)!r}")
    if not isinstance(rename, list | tuple) or not isinstance(drop, list | tuple):
        raise td.ArgumentError("rename and drop are lists, as in rename=['^head=fc'] and drop=['^aux']")
    sizes = [] if size is None else size if isinstance(size, tuple | list) else [size]
    settings = {
        "weights": weights and os.fspath(weights), "entry": entry, "precision": precision,
        "rename": list(rename), "drop": list(drop),
        "model_option": [f"{option}={value!r}" for option, value in (model_options or {}).items()] or None,
        "module_precision": [f"{pattern}={kind}" for pattern, kind in (module_precision or {}).items()],
        "calibration": calibration and os.fspath(calibration), "batch": _text(batch),
        "size": "x".join(map(_text, sizes)) or None, "uint8": uint8, "mean": _floats(mean), "std": _floats(std),
        "labels": labels, "threshold": threshold, "iou": iou, "max_detections": max_detections, "plain": plain,
    }  # fmt: skip
    args = arguments.parser(name).parse_args([])
    given = {option for option, value in settings.items() if value is not None and value is not False}
    vars(args).update(settings)
    arguments.check_use(task := task_of(name, args), given)
    loaded = making.load(task, given)
    network, _ = making.make(loaded)
    if simulate:
        return Predictor._of(loaded.task, network.simulate, bgr)
    engine = making.engine_of(network, args, **options)
    engine.notes.update(saved.describe(loaded.task))
    return Predictor._of(loaded.task, engine, bgr)


def _text(size: Any) -> str:
    return f"{size.min}:{size.opt}:{size.max}" if isinstance(size, td.Dim) else str(size)


def _floats(values: Sequence[float] | None) -> list[float] | None:
    return None if values is None else [float(value) for value in values]
