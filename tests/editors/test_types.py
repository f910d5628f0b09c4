"""A type checker finds a user's mistakes, and nothing else."""

import re
import shutil
from pathlib import Path

import numpy as np

import trtdsl as td
from tests.editors import user
from tests.support import ROOT, python


def test_mypy_reports_exactly_the_planted_mistakes(tmp_path):
    path = Path(shutil.copy(user.__file__, tmp_path))
    planted = [
        (str(number), code)
        for number, line in enumerate(path.read_text().splitlines(), 1)
        for code in re.findall(r"  # error: ([\w-]+)$", line)
    ]
    # As for an installed package, errors inside trtdsl aren't shown, and only what it exports can be named.
    options = "--follow-imports=silent", "--no-implicit-reexport", "--allow-untyped-defs"
    done = python("-m", "mypy", *options, "--cache-dir", tmp_path / "cache", path, cwd=ROOT)
    found = re.findall(r"user\.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    assert planted
    assert found == planted, done.stdout + done.stderr


def test_the_model_that_mypy_accepts_runs():
    network = td.trace(user.Net().init_random(), td.Input("image", (2, 3, 8, 8), "uint8"))
    assert network.simulate(np.zeros((2, 3, 8, 8), np.uint8))["kind"].shape == (2, 4)
