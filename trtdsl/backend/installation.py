"""Finding and importing a TensorRT, and the commands that install one which suits this machine."""

import importlib
import importlib.util
import os
import site
import sys
from pathlib import Path
from typing import Any

from .. import cuda
from ..errors import UnsupportedError

MODULES = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}
PRODUCTS = {"tensorrt": "TensorRT", "rtx": "TensorRT-RTX"}
_OLDEST = {"tensorrt": (10, 3), "rtx": (1, 4)}
_NEXT_MAJOR = {"tensorrt": 12, "rtx": 2}
_JETPACK = "install JetPack 6.1 or later, which has TensorRT 10.3"


def _origin(backend: str) -> str | None:
    """The package's file. A mere folder of its name has none."""
    spec = importlib.util.find_spec(MODULES[backend])
    return spec.origin if spec else None


def choose() -> str:
    """Standard TensorRT needs a GPU even to build, so without one it is the last choice."""
    if chosen := os.environ.get("TRTDSL_BACKEND"):
        if chosen not in MODULES:
            raise UnsupportedError(f"TRTDSL_BACKEND is {chosen!r}; it must be 'tensorrt' or 'rtx'")
        return chosen
    return "tensorrt" if _origin("tensorrt") and (cuda.has_gpu() or not _origin("rtx")) else "rtx"


def load(backend: str) -> Any:
    name, origin = MODULES[backend], _origin(backend)
    if origin is None:
        raise UnsupportedError(f"{PRODUCTS[backend]} isn't installed; {hidden() or advice(backend)}")
    try:
        module = importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise UnsupportedError(f"can't import {name} from {origin} ({error}); {advice(backend, True)}") from None
    if not hasattr(module, "ICudaEngine"):
        raise UnsupportedError(f"`import {name}` finds {origin}, which isn't NVIDIA's package; rename it")
    if version_of(module) < _OLDEST[backend]:
        raise UnsupportedError(
            f"{origin} is {PRODUCTS[backend]} {module.__version__}, but trtdsl needs {_dotted(backend)} or later; "
            + advice(backend)
        )
    return module


def version_of(module: Any) -> tuple[int, ...]:
    """Up to 10.7 it has no build number."""
    return tuple(int(part) for part in module.__version__.split(".")[:4] if part.isdigit())


def too_new(backend: str, version: tuple[int, ...]) -> str | None:
    """A later major release may well work, so it isn't refused."""
    if version[0] < _NEXT_MAJOR[backend]:
        return None
    return f"it is newer than trtdsl supports; if it fails, {advice(backend)}"


def _dotted(backend: str) -> str:
    return ".".join(map(str, _OLDEST[backend]))


def _is_jetson() -> bool:
    return os.path.exists("/etc/nv_tegra_release")


def _has_cuda_12_driver() -> bool:
    return cuda.has_gpu() and cuda.driver_version() < 13000


def pip_command(backend: str, versions: str = "", again: bool = False, cuda_12: bool = False) -> str:
    """NVIDIA's plain package names stand for its CUDA 13 builds."""
    package = MODULES[backend].replace("_", "-") + "-cu12" * (cuda_12 or _has_cuda_12_driver())
    versions = versions or f">={_dotted(backend)},<{_NEXT_MAJOR[backend]}"
    return f'python -m pip install {"--force-reinstall " * again}"{package}{versions}"'


def advice(backend: str, again: bool = False) -> str:
    """How to get a supported release. pip's packages don't run on a Jetson."""
    return _JETPACK if _is_jetson() else f"run: {pip_command(backend, again=again)}"


def hidden() -> str | None:
    """Where a virtual environment hides the system's TensorRT, and how to show it."""
    if sys.prefix != sys.base_prefix and not _origin("tensorrt"):
        for folder in site.getsitepackages([sys.base_prefix]):
            if Path(folder, "tensorrt", "__init__.py").is_file():
                python = getattr(sys, "_base_executable", "python3")
                command = f'{python} -m venv --system-site-packages "{sys.prefix}"'
                return f"this virtual environment hides the TensorRT in {folder}; to use that, run: {command}"
    return None


def _is_in_place(distribution: str) -> bool:
    """The builds for CUDA 12 and 13 have the same file names, so the later install overwrites the earlier."""
    import importlib.metadata  # slow, and needed only with an old driver

    try:
        files = importlib.metadata.files(distribution) or []
    except importlib.metadata.PackageNotFoundError:
        return False
    sized = [(Path(str(file.locate())), file.size) for file in files if file.size]
    return bool(sized) and all(path.is_file() and path.stat().st_size == size for path, size in sized)


def driver_refusal(backend: str) -> str | None:
    """Why this driver can't run the TensorRT that pip installed, if it can't."""
    if _has_cuda_12_driver() and _is_in_place(f"{MODULES[backend]}_cu13_libs"):
        return (
            f"this {PRODUCTS[backend]} is built for CUDA 13, which needs driver 580, but the driver here supports "
            f"{cuda.release(cuda.driver_version())}; update it, or {advice(backend, again=True)}"
        )
    return None
