"""Compiling CUDA C++ with NVRTC, which needs neither nvcc nor a GPU."""

import ctypes
import functools
import linecache
import re
import threading
from typing import Any

from .. import cuda
from ..core import storage
from ..errors import PluginError
from . import headers


@functools.cache
def _bindings() -> Any:
    from cuda.bindings import nvrtc

    # With both installed the bindings take CUDA 13's library, whose code a CUDA 12 driver can't load.
    if cuda.bindings_version() < 13000:
        for path in headers.in_wheels("cuda_nvrtc/*/*nvrtc*"):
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


@functools.lru_cache(maxsize=256)
def compile_source(
    source: str, name: str, capability: int | str, ptx: bool = False, flags: tuple[str, ...] = ()
) -> bytes:
    """A cubin for one GPU, or PTX for it and every later one. Results are cached on disk."""
    key, nvrtc = storage.digest("nvrtc", source, capability, ptx, version(), headers.TEXTS, *flags), _bindings()
    if cached := storage.recall(key):
        return cached
    words = [f"-arch={'compute' if ptx else 'sm'}_{capability}", "-std=c++17", f"--pre-include={headers.PRELUDE}"]
    words += [*(f"-I{folder}" for folder in headers.folders(cuda_12=version() < 13000)), *flags]
    options, texts, names = (
        [word.encode() for word in some] for some in (words, headers.TEXTS.values(), headers.TEXTS)
    )
    program = nvrtc.nvrtcCreateProgram(source.encode(), b"trtdsl", len(names), texts, names)[1]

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
            raise PluginError(f"the kernel of {name} doesn't compile:\n{_with_python_lines(message)}{_advice(message)}")
        code = read("PTX" if ptx else "CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    storage.remember(key, code)
    return code


def _advice(message: str) -> str:
    """CUB, libcu++ and the compiler's own headers come in packages of their own."""
    if not re.search(r'open source file "(cub|cuda|thrust|nv|crt)/', message):
        return ""
    wheels = "nvidia-cuda-cccl-cu12 nvidia-cuda-nvcc-cu12" if version() < 13000 else "nvidia-cuda-cccl nvidia-cuda-crt"
    return f"\nIf that header's name is right, install the CUDA toolkit, or run: pip install {wheels}"


def _with_python_lines(message: str) -> str:
    """Rewrites NVRTC's `file(line):` as Python shows a line, which editors and notebooks link."""

    def locate(match: Any) -> str:
        return f'  File "{match[1]}", line {match[2]}: ' if linecache.getline(match[1], int(match[2])) else match[0]

    return re.sub(r"^(.+)\((\d+)\): ", locate, message, flags=re.MULTILINE)
