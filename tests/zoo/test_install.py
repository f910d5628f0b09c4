"""The commands, installed outside the checkout."""

import functools
import os
import shutil
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.zoo.references import DATA, real_weights

PIP = "-m", "pip", "--disable-pip-version-check"
CHEAPLY = "--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"
# Run with -S, so that no other install's hooks are loaded.
EDITABLE = """
import site, sys
site.addsitedir(sys.argv[1])
sys.path += sys.argv[2:]
import zoo
zoo.load("mnist")
print(zoo.models.mnist.WEIGHTS)
"""


def succeed(*command, cwd, **environment):
    result = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def copied(tmp_path):
    """A copy of the project, so that building leaves nothing in the checkout."""
    if not (find_spec("setuptools") and find_spec("pip")):
        pytest.skip("needs pip and setuptools")
    for folder in "trtdsl", "zoo", "weights":
        shutil.copytree(ROOT / folder, tmp_path / "source" / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / file, tmp_path / "source")
    return tmp_path / "source"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Makes each kind of package once, from a copy of its own."""
    return functools.cache(lambda package: package(copied(tmp_path_factory.mktemp("package"))))


def as_wheel(source):
    succeed(sys.executable, *PIP, "wheel", *CHEAPLY, ".", cwd=source)
    return next(source.glob("*.whl"))


def as_wheel_from_sdist(source):
    succeed(sys.executable, "-c", "from setuptools.build_meta import build_sdist; build_sdist('dist')", cwd=source)
    succeed(sys.executable, *PIP, "wheel", *CHEAPLY, next(source.glob("dist/*.tar.gz")), cwd=source)
    return next(source.glob("*.whl"))


def as_git_url(source):
    if not shutil.which("git"):
        pytest.skip("needs git")
    author = "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    for arguments in ["init"], ["add", "."], [*author, "commit", "-m", "Copy the project"]:
        succeed("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


def installed(package, tmp_path):
    """Installs a package into `tmp_path / "site"`, and returns a function that runs `python -m` there."""
    site = tmp_path / "site"
    succeed(sys.executable, *PIP, "install", *CHEAPLY, "--no-compile", "--target", site, package, cwd=tmp_path)
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return lambda *arguments: succeed(sys.executable, "-m", *arguments, cwd=tmp_path, PYTHONPATH=path)


@pytest.mark.parametrize("package", [as_wheel, as_wheel_from_sdist])
def test_the_wheel_holds_two_packages_with_all_their_files(package, made):
    expected = {
        path.relative_to(ROOT).as_posix()
        for folder in ("trtdsl", "zoo")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".txt", ".typed", ".cuh")
    }
    with zipfile.ZipFile(made(package)) as wheel:
        files = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert {name.partition("/")[0] for name in files} == {"trtdsl", "zoo"}
    assert files >= expected | {"zoo/weights/mnist.safetensors"}


@pytest.mark.parametrize("package", [as_wheel, as_wheel_from_sdist, as_git_url])
def test_mnist_has_its_weights(package, made, tmp_path):
    printed = installed(made(package), tmp_path)("zoo.mnist", "--build", "--run", DATA / "digit.pgm")
    assert str(tmp_path / "site" / "zoo" / "weights") in printed
    assert "Digit: 7" in printed


def test_an_editable_install_reads_the_weights_of_the_clone(tmp_path):
    source, site = copied(tmp_path), tmp_path / "site"
    succeed(sys.executable, *PIP, "install", *CHEAPLY, "--target", site, "--editable", source, cwd=tmp_path)
    libraries = [path for path in sys.path if not Path(path, "zoo").exists()]
    printed = succeed(sys.executable, "-S", "-c", EDITABLE, site, *libraries, cwd=tmp_path, PYTHONPATH="")
    assert printed.strip() == str(source / "weights" / "mnist.safetensors")


def test_resnet50_builds(made, tmp_path):
    weights = real_weights("resnet50")
    assert "Saved resnet50" in installed(made(as_wheel), tmp_path)("zoo.resnet50", "--build", "--weights", weights)
