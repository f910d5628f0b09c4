"""The settings that the commands save with an engine, and finding an engine that fits a later --run."""

import argparse
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import trtdsl as td

from .. import registry
from ..tasks.base import Base
from . import stamps
from .arguments import flag

# The options that decide what an engine computes.
SETTINGS = (
    "weights", "entry", "random_weights", "precision", "module_precision", "calibration", "batch", "size", "uint8",
    "mean", "std", "threshold", "no_nms", "iou", "max_detections", "plain",
    "rename", "drop", "model_option",
)  # fmt: skip


def settings(args: argparse.Namespace) -> dict[str, Any]:
    """With absolute paths, so that they hold in another folder."""
    found = {option: getattr(args, option) for option in SETTINGS}
    for option in "weights", "calibration":
        if found[option] and os.path.exists(path := os.path.expanduser(found[option])):
            found[option] = os.path.abspath(path)
    return found


def checksums(name: str, chosen: dict[str, Any]) -> dict[str, str | None]:
    weights = None if chosen["random_weights"] else chosen["weights"] or registry.find(name).weights
    return {
        "weights": stamps.of_weights(weights and str(weights)),
        "calibration": stamps.of_calibration(chosen["calibration"], name),
    }


def describe(task: Base) -> dict[str, Any]:
    """An engine's notes."""
    chosen = settings(task.args) | {"size": task.size}
    return {"zoo": {"name": task.name, "settings": chosen, "checksums": checksums(task.name, chosen), **task.notes()}}


def find(args: argparse.Namespace, given: Collection[str]) -> td.Engine | None:
    """The saved engine, if it is up to date and agrees with every given option, as one that --plan names must.

    `args` takes the other options from an engine that agrees, so that one which is out of date is built again alike.
    """
    path = args.plan or f"{args.name}.plan"
    if not args.plan and not Path(path).exists():
        return None
    try:
        engine = td.load(path, args.device)
        if reason := misfit(engine.notes.get("zoo", {}), args, given):
            raise td.EngineError(
                f"{path} {reason}" + ("" if args.plan else _dropped(engine.notes.get("zoo", {}), args, given))
            )
        vars(args).update(engine.notes["zoo"]["settings"])
        if option := changed(engine.notes["zoo"], path):
            source = getattr(args, option) or registry.find(args.name).weights
            raise td.EngineError(
                f"{path} was built before the {option} last changed ({source}); run the command that built it again"
            )
    except td.EngineError as error:
        if args.plan:
            raise
        print(f"Not using the saved engine: {error}")
        return None
    print(f"Using {path}" if td.has_gpu() else f"Using the settings of {path}")
    return engine


def misfit(notes: dict[str, Any], args: argparse.Namespace, given: Collection[str]) -> str | None:
    if notes.get("name") != args.name:
        return f"wasn't built by `python -m zoo {args.name}`"
    for option, value in settings(args).items():
        if option in given and value != notes["settings"].get(option):
            return f"was built with another {flag(option)}"
    return None


def _dropped(notes: dict[str, Any], args: argparse.Namespace, given: Collection[str]) -> str:
    """Names the engine's other options, which a new one is built without."""
    saved = notes["settings"] if notes.get("name") == args.name else {}
    lost = [
        f"{flag(option)} {saved[option]}"
        for option, value in settings(args).items()
        if option not in given and saved.get(option) and saved[option] != value
    ]
    return f". Its other options are dropped too, unless you give them again: {', '.join(lost)}" if lost else ""


def changed(notes: dict[str, Any], plan: str) -> str | None:
    """The option whose files are no longer those that the engine was built from."""
    if "checksums" in notes:
        now = checksums(notes["name"], notes["settings"])
        return next(
            (option for option, then in notes["checksums"].items() if then and now[option] not in (None, then)), None
        )
    # Earlier releases noted the time of the weights, which for a folder doesn't follow its files.
    if not (weights := notes["settings"]["weights"]) or not (path := Path(weights)).exists():
        return None
    built = os.stat(os.path.expanduser(plan)).st_mtime_ns
    newer = any(file.stat().st_mtime_ns > built for file in stamps.weight_files(path) if file != path)
    return "weights" if newer or (path.is_file() and path.stat().st_mtime_ns != notes["modified"]) else None
