"""A quick part of torch's own samples. `python -m tests.conformance` runs them all."""

import re

import pytest

from tests.support import ROOT, python


def test_none_is_wrong_and_none_raises_a_bare_exception():
    done = python("-m", "tests.conformance", "--first", 12, "--every", 13, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    for source, least in ("OpInfo", 500), ("ModuleInfo", 20):  # a refusal is no failure, so most must be equal
        samples, equal = map(int, re.search(rf"{source}, inputs: (\d+) samples, (\d+) equal", done.stdout).groups())
        assert equal > max(least, 0.8 * samples), done.stdout


@pytest.mark.slow
def test_several_processes():
    done = python("-m", "tests.conformance", "^abs$", "--jobs", 2, cwd=ROOT)
    assert "OpInfo, inputs: " in done.stdout, done.stderr
