"""The commands' options."""

import argparse
import ast
import textwrap
from collections.abc import Collection
from typing import Any

import trtdsl as td
from trtdsl.command import add_options

from .. import registry
from ..results.formats import FORMATS
from ..tasks.base import Base

# Those that only some tasks take.
EXTRAS = (
    "uint8", "mean", "std", "labels", "threshold", "iou", "max_detections", "no_nms", "plain", "save_to", "format",
    "no_annotate", "evaluate",
)  # fmt: skip
_OWN_FLAGS = {"score_threshold": "threshold", "nms": "no_nms", "plain": "plain", "image_size": "size"}


def parser(name: str | None) -> argparse.ArgumentParser:
    """With a name, the parser of that model's own command."""
    parser = argparse.ArgumentParser(
        f"python -m zoo.{name}" if name else "python -m zoo",
        usage=f"%(prog)s {'' if name else 'NAME '}[--build] [--run INPUT ...] [options]",
        description=f"Build and run {name or 'a model of the zoo'} with TensorRT.",
    )
    if name:
        parser.set_defaults(name=name)
    else:
        parser.add_argument("name", nargs="?", metavar="NAME", help="the model; with none, they are listed")
    add_options(parser)
    parser.add_argument(
        "--model-option", action="append", metavar="NAME=VALUE", help="an argument of the model's class"
    )
    add = parser.add_argument_group("input").add_argument
    add("--size", help="pixels or tokens: 224, HEIGHTxWIDTH, or min:opt:max for either (default: the model's)")
    add("--uint8", action="store_true", help="take uint8 NHWC images, and normalise them inside the engine")
    add("--mean", type=float, nargs="+", help="of each channel, for pixels from 0 to 1 (default: as trained)")
    add("--std", type=float, nargs="+", help="likewise")
    add = parser.add_argument_group("results").add_argument
    add("--run", nargs="+", metavar="INPUT", help="images, videos, folders or sentences; with no GPU, simulated")
    add("--evaluate", metavar="FOLDER", help="measure top-1 or mAP on a labelled folder, a data.yaml or a COCO file")
    add("--plan", metavar="FILE", help="the saved engine that they use (default: NAME.plan, if it fits)")
    add("--labels", metavar="FILE", help="the classes' names, one a line")
    add("--save-to", metavar="FOLDER", help="where results and annotated images go (default: here)")
    add("--format", nargs="+", choices=FORMATS, help="write the results in these formats too")
    add("--no-annotate", action="store_true", help="write no annotated images or videos")
    add = parser.add_argument_group("detectors").add_argument
    add("--threshold", type=float, metavar="SCORE", help="the least score of a detection")
    add("--no-nms", action="store_true", help="return a detector's raw predictions, without NMS")
    add("--iou", type=float, metavar="OVERLAP", help="above which NMS drops the weaker box (default: the model's)")
    add("--max-detections", type=int, metavar="COUNT", help="the most for one image (default: the model's)")
    add("--plain", action="store_true", help="make NMS of TensorRT's own layers: one plain plan, for Triton and C++")
    return parser


def check_use(task: Base, given: Collection[str]) -> None:
    if unused := set(given).intersection(EXTRAS).difference(task.extras):
        raise td.ArgumentError(f"{task.name} has no use for {flag(min(unused))}")
    if task.args.plain and task.args.kernels:
        raise td.ArgumentError("--plain makes one plain plan, which can't hold our kernels; leave out --kernels")


def model_options(task: Base) -> dict[str, Any]:
    """Those of --model-option, whose values are Python literals, and those that the task's own options set."""
    options = {}
    for text in task.args.model_option or ():
        name, _, value = text.partition("=")
        try:
            options[name] = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            raise td.ArgumentError(f"--model-option takes a Python literal, as in eps=1e-5, but got {text}") from None
    if shared := options.keys() & _OWN_FLAGS:
        raise td.ArgumentError(f"{min(shared)} changes the predictor too, so use {flag(_OWN_FLAGS[min(shared)])}")
    return options | task.options()


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def listing() -> str:
    lines = []
    for family, specs in registry.BY_FAMILY.items():
        marked = " ".join(name + "*" * bool(spec.weights) for name, spec in specs.items())
        lines.append(textwrap.fill(marked, 100, initial_indent=f"{family:17}", subsequent_indent=" " * 17))
    return "\n".join([*lines, "", "* has default weights. Try: python -m zoo resnet50 --build --run photo.jpg"])
