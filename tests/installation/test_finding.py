"""Which TensorRT is taken, and what users are told when none fits their machine."""

import importlib.metadata
import re
import site
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import trtdsl as td
from tests.support import python
from trtdsl import backend, cli, cuda
from trtdsl.backend import installation
from trtdsl.cli import doctor

rtx_only = pytest.mark.skipif(not backend.is_rtx(), reason="tests TensorRT-RTX")
RELEASE = "import trtdsl as td; print(td.backend.release())"


def requirements_in(advice):
    return [str(Requirement(text)) for text in re.findall(r'python -m pip install (?:--\S+ )?"(.+?)"', advice)]


@pytest.fixture
def driver(monkeypatch):
    """Sets the CUDA release that the advice is for."""

    def choose(version):
        monkeypatch.setattr(cuda, "has_gpu", lambda: True)
        monkeypatch.setattr(cuda, "driver_version", lambda: version)

    return choose


def test_a_jetson_gets_no_rtx_and_no_cuda_toolkit():
    if not any(importlib.metadata.distributions(name="trtdsl")):
        pytest.skip("needs trtdsl to be installed")
    declared = list(map(Requirement, importlib.metadata.requires("trtdsl")))

    def from_nvidia(machine, extra):
        chosen = [
            r for r in declared if not r.marker or r.marker.evaluate({"platform_machine": machine, "extra": extra})
        ]
        return {r.name for r in chosen if r.name.startswith(("tensorrt", "nvidia"))}

    assert from_nvidia("aarch64", "") == from_nvidia("aarch64", "cu12") == set()
    assert from_nvidia("x86_64", "") == from_nvidia("AMD64", "") == from_nvidia("aarch64", "rtx") >= {"tensorrt-rtx"}


def test_a_folder_called_tensorrt_is_no_package(tmp_path, monkeypatch, driver):
    (tmp_path / "tensorrt").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("TRTDSL_BACKEND", raising=False)
    driver(13000)
    assert installation.choose() == backend.name()


def test_a_script_of_the_packages_name_is_named(tmp_path):
    (tmp_path / "tensorrt.py").write_text("")
    done = python("-c", RELEASE, cwd=tmp_path, TRTDSL_BACKEND="tensorrt")
    assert "tensorrt.py, which isn't NVIDIA's package; rename it" in done.stderr


@rtx_only
@pytest.mark.skipif(sys.prefix == sys.base_prefix, reason="needs a virtual environment")
def test_a_system_tensorrt_that_the_environment_hides_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    assert installation.hidden() is None
    package = Path(site.getsitepackages([str(tmp_path)])[-1], "tensorrt")
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    with pytest.raises(td.UnsupportedError, match="hides the TensorRT in .* -m venv --system-site-packages"):
        installation.load("tensorrt")
    cli.main(["doctor"])
    assert f"hides the TensorRT in {package.parent}" in capsys.readouterr().out


@rtx_only
@pytest.mark.parametrize(
    ("capability", "version", "expected"),
    [
        (90, 13000, ["tensorrt-rtx==1.6.1.120", "tensorrt<12,>=10.3"]),
        (90, 12080, ["tensorrt-rtx-cu12==1.6.1.120", "tensorrt-cu12<12,>=10.3"]),
        (100, 13000, ["tensorrt<12,>=10.3"]),
        (70, 13000, ["tensorrt-cu12<10.5,>=10.3"]),
        (61, 13000, []),
    ],
)
def test_a_gpu_that_rtx_refuses_gets_a_command(driver, capability, version, expected):
    driver(version)
    shown = expected[-1:] if backend.version() < (1, 7) else expected
    assert requirements_in(backend.other_gpu_advice(capability)) == shown


@rtx_only
def test_turing_is_told_its_target():
    assert 'targets="sm75", or --target sm75' in backend.other_gpu_advice(75)


@rtx_only
def test_a_cuda_12_driver_is_told_which_packages_to_install(driver):
    assert doctor.driver_faults(13000, 13050) is doctor.driver_faults(12060, 12090) is None
    assert doctor.driver_faults(13000, 12090) is None
    assert '".[cu12]"' in doctor.driver_faults(12080, 13000) and "525" in doctor.driver_faults(11080, 12090)
    driver(13000)
    assert backend.driver_refusal() is None
    driver(12080)
    if not installation._is_in_place("tensorrt_rtx_cu13_libs"):
        pytest.skip("needs TensorRT-RTX for CUDA 13, as pip installs it")
    assert requirements_in(backend.driver_refusal()) == ["tensorrt-rtx-cu12<2,>=1.4"]


def test_a_later_major_release_is_pointed_out():
    assert installation.too_new("tensorrt", (11, 9)) is None and "newer" in installation.too_new("tensorrt", (12, 0))


def test_the_report_has_what_a_bug_needs():
    report = python("-m", "trtdsl", "doctor", TRTDSL_MEMORY="driver", HF_TOKEN="secret").stdout
    assert all(word in report for word in ("System", "numpy==", "cuda-bindings==", "TRTDSL_MEMORY=driver"))
    assert "secret" not in report


def test_of_two_versions_the_report_has_the_first_on_the_path(tmp_path, monkeypatch):
    (record := tmp_path / "numpy-0.1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: numpy\nVersion: 0.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "numpy==0.1" in doctor._packages()


@rtx_only
def test_rtx_has_no_lean_runtime(tmp_path):
    with pytest.raises(td.UnsupportedError, match="has no lean runtime"):
        td.load(tmp_path / "net.plan", lean_runtime=tmp_path)
