"""The commands, installed outside the checkout."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support import ROOT, python
from tests.zoo.references import DATA, real_weights

PIP = "-m", "pip", "--disable-pip-version-check"
CHEAPLY = "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"


def succeed(*command, cwd, **environment):
    result = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the project, so that building leaves nothing in the checkout."""
    if not (find_spec("setuptools") and find_spec("pip")):
        pytest.skip("needs pip and setuptools")
    for folder in "trtdsl", "zoo", "weights":
        shutil.copytree(ROOT / folder, tmp_path / "source" / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / file, tmp_path / "source")
    return tmp_path / "source"


def as_wheel(source):
    succeed(sys.executable, *PIP, "wheel", *CHEAPLY, ".", cwd=source)
    return next(source.glob("*.whl"))


def as_git_url(source):
    if not shutil.which("git"):
        pytest.skip("needs git")
    author = "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    for arguments in ["init"], ["add", "."], [*author, "commit", "-m", "Copy the project"]:
        succeed("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_both_commands_work(package, source, tmp_path):
    site = tmp_path / "site"
    succeed(sys.executable, *PIP, "install", *CHEAPLY, "--no-compile", "--target", site, package(source), cwd=tmp_path)
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))

    def zoo(*arguments):
        result = python("-m", *arguments, cwd=tmp_path, PYTHONPATH=path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    printed = zoo("zoo.mnist", "--build", "--run", DATA / "digit.pgm")
    assert str(site / "weights") in printed
    assert "Digit: 7" in printed
    assert "Saved resnet50" in zoo("zoo.resnet50", "--build", "--weights", real_weights("resnet50"))
    assert (site / "zoo" / "labels" / "imagenet.txt").exists()
