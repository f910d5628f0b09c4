"""Compiling CUDA C++ with NVRTC, which needs neither nvcc nor a GPU."""

import functools
import linecache
import re
from typing import Any

from ..core import storage
from ..errors import PluginError


@functools.lru_cache(maxsize=256)
def compile_source(source: str, name: str, capability: int, ptx: bool = False) -> bytes:
    """A cubin for one GPU, or PTX for it and every later one. Results are cached on disk."""
    from cuda.bindings import nvrtc
    from cuda.pathfinder import find_nvidia_header_directory

    key = storage.digest("nvrtc", source, capability, ptx, nvrtc.nvrtcVersion()[1:])
    if cached := storage.recall(key):
        return cached
    options = [
        f"-arch={'compute' if ptx else 'sm'}_{capability}",
        "-std=c++17",
        f"-I{find_nvidia_header_directory('cudart')}",
    ]
    program = nvrtc.nvrtcCreateProgram(source.encode(), b"trtdsl", 0, [], [])[1]

    def read(what: str) -> bytes:
        buffer = bytes(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer

    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])[0]:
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
