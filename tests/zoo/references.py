"""Real weights and photos."""

import errno
import os
import socket
from pathlib import Path

import pytest
from huggingface_hub.errors import OfflineModeIsEnabled

import trtdsl as td
from tests.support import ROOT
from zoo import registry
from zoo.command import arguments
from zoo.tasks import task_of
from zoo.tasks.info import ModelInfo

DATA = ROOT / "tests" / "data"
PHOTOS = [str(DATA / f"{name}.jpg") for name in ("cat", "coffee", "astronaut", "rocket")]
NO_CONNECTION = errno.ECONNREFUSED, errno.ENETUNREACH, errno.ENETDOWN, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL
both_ways = pytest.mark.parametrize("simulate", [True, pytest.param(False, marks=pytest.mark.gpu)], ids=["sim", "gpu"])


def network_is_missing(error):
    """Whether an error arose from offline mode, or from a hub that couldn't be connected to."""
    return error is not None and (
        isinstance(error, OfflineModeIsEnabled | socket.gaierror)
        or getattr(error, "errno", None) in NO_CONNECTION
        or type(error).__name__ == "ConnectTimeout"  # its name in each HTTP library that the hub's client has used
        or network_is_missing(error.__cause__ or error.__context__)
    )


def real_weights(name):
    """The source of a model's trained weights: `<name>.safetensors` in $TRTDSL_TEST_WEIGHTS, or else the download."""
    if folder := os.environ.get("TRTDSL_TEST_WEIGHTS"):
        if not (path := Path(folder, f"{name}.safetensors").resolve()).exists():
            pytest.skip(f"TRTDSL_TEST_WEIGHTS has no {path.name}")
        return str(path)
    try:
        td.read_checkpoint(source := registry.find(name).weights)
    except td.CheckpointError as error:
        if not network_is_missing(error):
            raise
        pytest.skip(str(error))
    return source


def task_for(name, *options, weights=None, model=None):
    """The pre- and post-processing of `python -m zoo NAME OPTIONS`."""
    info = weights and ModelInfo.of(model, registry.find(name), weights, {})
    return task_of(name, arguments.parser(name).parse_args(list(map(str, options))), info)


def prepared(task, *items):
    """The first input's array for these pictures."""
    return next(task.batches(items))[0]
