"""Say which TensorRT, driver and GPU are here, what can be built and run, and what to install."""

import argparse
import importlib.metadata
import platform
from collections.abc import Callable

import numpy as np

from .. import __version__, backend, cuda
from ..core import storage
from ..core.signature import Input
from ..errors import EngineError, Error
from ..network import trace
from ..plugins import nvrtc
from ..runtime import Engine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", type=int, default=0, metavar="INDEX", help="the GPU to try (default: 0)")


def run(args: argparse.Namespace) -> int:
    """Tries each thing instead of inferring it from versions. The lack of a GPU alone is no failure."""
    failures = []

    def check(label: str, attempt: Callable[[], str]) -> bool:
        try:
            print(f"{label:<14}{attempt()}", flush=True)
        except Error as error:
            print(f"{label:<14}no: {error}".replace("\n", "\n" + " " * 14), flush=True)
            failures.append(label)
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
    has_tensorrt = check("TensorRT", backend.release)
    check("Driver", _driver)
    check("GPU", lambda: ", ".join(f"{i}: {cuda.device(i)}" for i in range(cuda.device_count())) or "none")
    if has_tensorrt and check("Build", lambda: f"yes, for {build().serialized.target}"):
        check("Run", run_one)
        check("INT8", lambda: f"no: {reason}" if (reason := backend.int8_refusal()) else "yes")
        check("Custom nodes", _custom_nodes)
        check("C++ plugins", lambda: "yes" if backend.has_plugins() else "no: install trtdsl's [tensorrt] extra")
    check("Simulator", lambda: _package("torch", "pip install torch"))
    check("PyCUDA", lambda: _package("pycuda", "it is optional; install trtdsl's [pycuda] extra"))
    check("Cache", lambda: str(storage.cache_folder()))
    return int(bool(failures))


def _driver() -> str:
    if reason := cuda.unavailable():
        return reason
    version = cuda.check(cuda.driver().cuDriverGetVersion())
    advice = "; trtdsl's CUDA 13 packages need a newer one" * (version < 13000)
    return f"supports CUDA {version // 1000}.{version % 1000 // 10}{advice}"


def _custom_nodes() -> str:
    nvrtc.compile_source('extern "C" __global__ void kernel() {}', "doctor", 80, ptx=True)
    return "yes, as plugins" if backend.has_plugins() else "yes, by splitting the engine at each node"


def _package(name: str, advice: str) -> str:
    try:
        return f"yes, {name} {importlib.metadata.version(name)}"
    except importlib.metadata.PackageNotFoundError:
        return f"no: {advice}"
