"""Real weights and photos."""

import os
from pathlib import Path

import pytest

import trtdsl as td
from tests.support import ROOT
from zoo import arguments, catalog

DATA = ROOT / "tests" / "data"
PHOTOS = [str(DATA / f"{name}.jpg") for name in ("cat", "coffee", "astronaut", "rocket")]


def real_weights(name):
    """The source of a model's trained weights: `<name>.safetensors` in $TRTDSL_TEST_WEIGHTS, or else the download."""
    if folder := os.environ.get("TRTDSL_TEST_WEIGHTS"):
        if not (path := Path(folder, f"{name}.safetensors").resolve()).exists():
            pytest.skip(f"TRTDSL_TEST_WEIGHTS has no {path.name}")
        return str(path)
    try:
        td.read_checkpoint(source := catalog.find(name).weights)
    except td.CheckpointError as error:
        pytest.skip(str(error))
    return source


def task_for(name, *options, weights=None, model=None):
    """The pre- and post-processing of `python -m zoo NAME OPTIONS`."""
    args, entry = arguments.parser(name).parse_args(options), catalog.find(name)
    args.size = args.size or str(entry.size)
    return catalog.task_of(entry)(name, catalog.as_trained(entry, weights, model), args)


def prepared(task, *items):
    """The first input's array for these pictures."""
    return next(task.batches(task.read(items)))[1][0]
