"""Compiling CUDA C++ with NVRTC, which needs neither nvcc nor a GPU."""

import ctypes
import functools
import importlib.util
import linecache
import re
import threading
from pathlib import Path
from typing import Any

from .. import cuda
from ..core import storage
from ..errors import PluginError


def _in_cuda_12_wheels(pattern: str) -> list[Path]:
    spec = importlib.util.find_spec("nvidia")
    return [path for root in (spec and spec.submodule_search_locations) or () for path in Path(root).glob(pattern)]


@functools.cache
def _bindings() -> Any:
    from cuda.bindings import nvrtc

    # With both installed the bindings take CUDA 13's library, whose code a CUDA 12 driver can't load.
    if cuda.bindings_version() < 13000:
        for path in _in_cuda_12_wheels("cuda_nvrtc/*/*nvrtc*"):
            if re.fullmatch(r"libnvrtc\.so\.12|nvrtc64_120_0\.dll|nvrtc-builtins64_\d+\.dll", path.name):
                ctypes.CDLL(str(path))
    return nvrtc


def version() -> int:
    """The CUDA release that NVRTC is from, as the driver counts them: 12080 for 12.8."""
    try:
        _, major, minor = _bindings().nvrtcVersion()
    except RuntimeError:
        wheels = "nvidia-cuda-nvrtc{0} nvidia-cuda-runtime{0}".format("-cu12" * (cuda.bindings_version() < 13000))
        raise PluginError(f"custom nodes need NVRTC; install the CUDA toolkit, or run: pip install {wheels}") from None
    return int(major * 1000 + minor * 10)


def _headers() -> Any:
    from cuda.pathfinder import find_nvidia_header_directory

    own = _in_cuda_12_wheels("cuda_runtime/include/cuda_fp16.h") if version() < 13000 else []
    return own[0].parent if own else find_nvidia_header_directory("cudart")


@functools.lru_cache(maxsize=256)
def compile_source(
    source: str, name: str, capability: int | str, ptx: bool = False, flags: tuple[str, ...] = ()
) -> bytes:
    """A cubin for one GPU, or PTX for it and every later one. Results are cached on disk."""
    key, nvrtc = storage.digest("nvrtc", source, capability, ptx, version(), *flags), _bindings()
    if cached := storage.recall(key):
        return cached
    words = [f"-arch={'compute' if ptx else 'sm'}_{capability}", "-std=c++17", f"-I{_headers()}", *flags]
    options = [word.encode() for word in words]
    program = nvrtc.nvrtcCreateProgram(source.encode(), b"trtdsl", 0, [], [])[1]

    def read(what: str) -> bytes:
        buffer = bytes(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer

    try:
        # CUDA 12's leaves its thread in the C locale, after which Python there reads text files as ASCII.
        # A pool would refuse the work once the main thread has ended.
        status: list[Any] = []
        thread = threading.Thread(
            target=lambda: status.extend(nvrtc.nvrtcCompileProgram(program, len(options), options))
        )
        thread.start()
        thread.join()
        if status[0]:
            message = read("ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
            raise PluginError(f"the kernel of {name} doesn't compile:\n{_with_python_lines(message)}")
        code = read("PTX" if ptx else "CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    storage.remember(key, code)
    return code


def _with_python_lines(message: str) -> str:
    """Rewrites NVRTC's `file(line):` as Python shows a line, which editors and notebooks link."""

    def locate(match: Any) -> str:
        return f'  File "{match[1]}", line {match[2]}: ' if linecache.getline(match[1], int(match[2])) else match[0]

    return re.sub(r"^(.+)\((\d+)\): ", locate, message, flags=re.MULTILINE)
