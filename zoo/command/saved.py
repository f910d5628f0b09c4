"""The settings that the commands save with an engine, and finding an engine that fits a later --run."""

import argparse
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import trtdsl as td

from .arguments import flag

# The options that decide what an engine computes.
SETTINGS = (
    "weights", "entry", "random_weights", "precision", "module_precision", "calibration", "batch", "size", "uint8",
    "mean", "std", "threshold", "no_nms",
)  # fmt: skip


def settings(args: argparse.Namespace) -> dict[str, Any]:
    """With absolute paths, so that they hold in another folder."""
    found = {option: getattr(args, option) for option in SETTINGS}
    for option in "weights", "calibration":
        if found[option] and os.path.exists(path := os.path.expanduser(found[option])):
            found[option] = os.path.abspath(path)
    return found


def modified(weights: str | None) -> int | None:
    return os.stat(weights).st_mtime_ns if weights and os.path.exists(weights) else None


def describe(args: argparse.Namespace, **more: Any) -> dict[str, Any]:
    """An engine's notes."""
    chosen = settings(args)
    return {"zoo": {"name": args.name, "settings": chosen, "modified": modified(chosen["weights"]), **more}}


def find(args: argparse.Namespace, given: Collection[str]) -> td.Engine | None:
    """The saved engine, if it agrees with every option that was given. Only one that --plan names has to."""
    path = args.plan or f"{args.name}.plan"
    if not args.plan and not Path(path).exists():
        return None
    try:
        engine = td.load(path, args.device)
        if reason := misfit(engine.notes.get("zoo", {}), args, given):
            raise td.EngineError(f"{path} {reason}")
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
    if "weights" in given and modified(notes["settings"]["weights"]) != notes["modified"]:
        return "was built before the weights last changed"
    return None
