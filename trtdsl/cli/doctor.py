"""Say what is installed, what can be built and run, and what to install. Paste the report into a bug report."""

import argparse
import importlib.metadata
import os
import platform
import re
import textwrap
from collections.abc import Callable

import numpy as np

from .. import __version__, backend, cuda
from ..backend import installation
from ..core import storage
from ..core.signature import Input
from ..errors import DeviceError, EngineError, Error
from ..network import trace
from ..plugins import nvrtc
from ..runtime import Engine

_PACKAGES = re.compile(
    r"tensorrt|cuda-|nvidia-cuda-(nvrtc|runtime|cccl|crt)|cupy|(torch|numpy|ml-dtypes|pycuda|triton)$"
)
_VARIABLES = re.compile(r"TRTDSL_|CUDA_(VISIBLE_DEVICES|HOME|PATH)$")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", type=int, default=0, metavar="INDEX", help="the GPU to try (default: 0)")


def run(args: argparse.Namespace) -> int:
    """Tries each thing instead of inferring it from versions. The lack of a GPU alone is no failure."""
    failures = []

    def check(label: str, attempt: Callable[[], str]) -> bool:
        try:
            found = attempt()
        except Exception as error:  # a broken installation can raise anything, and the report must go on
            found = f"no: {error if isinstance(error, Error) else repr(error)}"
            failures.append(label)
        print(f"{label:<14}{found}".replace("\n", "\n" + " " * 14), flush=True)
        return label not in failures

    def build() -> Engine:
        return trace(lambda x: (x * 2).relu(), Input("x", (4,))).build(
            check=False, cache=False, progress=False, device=args.device
        )

    def run_one() -> str:
        if not cuda.has_gpu():
            return "no: that needs an NVIDIA GPU and its driver; net.simulate(x) needs neither"
        result = build()(np.array([-1, 0, 1, 2], np.float32))
        if result.tolist() != [0, 0, 2, 4]:
            raise EngineError(f"a test engine gave {result.tolist()} instead of [0, 0, 2, 4]")
        return f"yes, on {cuda.device(args.device)}"

    check("trtdsl", lambda: f"{__version__}, on Python {platform.python_version()} ({platform.machine()})")
    check("System", platform.platform)
    has_tensorrt = check("TensorRT", _tensorrt)
    check("Driver", _driver)
    check("GPU", lambda: ", ".join(f"{i}: {cuda.device(i)}" for i in range(cuda.device_count())) or "none")
    if has_tensorrt and check("Build", lambda: f"yes, for {build().serialized.target}"):
        check("Run", run_one)
        check("INT8", lambda: f"no: {reason}" if (reason := backend.int8_refusal()) else "yes")
        check("Custom nodes", _custom_nodes)
        check("C++ plugins", lambda: "yes" if backend.has_plugins() else "no: they need standard TensorRT")
    check("Simulator", lambda: _package("torch", "run: python -m pip install torch"))
    check("PyCUDA", lambda: _package("pycuda", "only PyCUDA kernels need it, from trtdsl's [pycuda] extra"))
    check("Cache", lambda: str(storage.cache_folder()))
    check("Packages", _packages)
    check("Variables", lambda: "\n".join(f"{k}={v}" for k, v in os.environ.items() if _VARIABLES.match(k)) or "none")
    return int(bool(failures))


def _tensorrt() -> str:
    return "\n".join(filter(None, [backend.release(), backend.release_warning(), installation.hidden()]))


def _driver() -> str:
    if reason := cuda.unavailable():
        return reason
    if faults := driver_faults(cuda.driver_version(), cuda.bindings_version()) or backend.driver_refusal():
        raise DeviceError(faults)
    return f"supports {cuda.release(cuda.driver_version())}"


def driver_faults(driver: int, bindings: int) -> str | None:
    """What keeps a driver of one CUDA release from working with the bindings of another."""
    if driver < 12000:
        return f"it supports {cuda.release(driver)}, but trtdsl needs CUDA 12, from driver 525 on; update it"
    if driver < 13000 <= bindings:
        return (
            f"it supports {cuda.release(driver)}, but CUDA 13's packages are installed; update it to 580, "
            'or in trtdsl\'s folder run: python -m pip install ".[cu12]"'
        )
    return None


def _packages() -> str:
    installed = list(importlib.metadata.distributions())[::-1]  # of two versions, the first on the path is imported
    found = {str(each.name).lower().replace("_", "-"): each.version for each in installed}
    listed = ", ".join(f"{name}=={version}" for name, version in sorted(found.items()) if _PACKAGES.match(name))
    return textwrap.fill(listed, 100, break_on_hyphens=False)


def _custom_nodes() -> str:
    nvrtc.compile_source('extern "C" __global__ void kernel() {}', "doctor", 80, ptx=True)
    return "yes, as plugins" if backend.has_plugins() else "yes, by splitting the engine at each node"


def _package(name: str, advice: str) -> str:
    try:
        return f"yes, {name} {importlib.metadata.version(name)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no: {advice}"
