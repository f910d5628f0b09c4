"""`export_plugin`: a custom node as a C++ project that builds a TensorRT plugin."""

import os
import re
from importlib import resources
from pathlib import Path

from ...core import writing
from ...core.paths import as_path
from ...core.signature import Input
from ...errors import ArgumentError, PluginError
from ...frontends.arguments import check_inputs
from ...nn.custom import CustomNode
from . import cpp, readme
from .analysis import analyse

_ELEMENTWISE = ("broadcast.h", "elementwise.cuh")


def export_plugin(
    node: CustomNode,
    folder: str | os.PathLike[str],
    *inputs: Input,
    name: str | None = None,
    version: str = "1",
    namespace: str = "",
    overwrite: bool = False,
) -> Path:
    """Writes a CMake project for an IPluginV3 that runs the node's CUDA source, and returns its folder.

    `inputs` are needed if the node's methods look at single axes, or if an input holds integers. The plugin then
    takes only their ranks and their fixed sizes, and any size for a `Dim`. `name` is by default that of the class.
    A file that differs from the one to be written is replaced only with `overwrite`.
    """
    if not isinstance(node, CustomNode):
        hint = f"; create it first, as in {node.__name__}()" if isinstance(node, type) else ""
        raise ArgumentError(f"export_plugin takes a td.CustomNode, but got a {type(node).__name__}{hint}")
    check_inputs(inputs)
    words = {"name": type(node).__name__ if name is None else name, "version": str(version), "namespace": namespace}
    for (key, text), pattern in zip(words.items(), (r"[A-Za-z]\w*", r"[\w.-]+", r"[\w.:-]*")):
        if not isinstance(text, str) or not re.fullmatch(pattern, text, re.ASCII):
            raise ArgumentError(f"a plugin's {key} can't be {text!r}; pass a {key} that matches {pattern} in ASCII")
    found = analyse(node, inputs)
    words |= cpp.parts(found) | readme.parts(found)
    files = {"kernel.cuh": cpp.kernel_text(found)}
    for file in resources.files(__package__).joinpath("project").iterdir():
        if found.is_elementwise or file.name not in _ELEMENTWISE:
            files[file.name] = re.sub(r"@(\w+)@", lambda marker: words[marker[1]], file.read_text("utf-8"))
    return _write(as_path(folder), {name: text.encode() for name, text in files.items()}, overwrite)


def _write(folder: Path, files: dict[str, bytes], overwrite: bool) -> Path:
    for name, content in files.items():  # first, or half of an old project could be left
        with writing.failing_as(PluginError, path := folder / name):
            writing.check_writable(path)
            if not overwrite and path.exists() and path.read_bytes() != content:
                raise PluginError(f"{path} exists; choose another folder, or pass overwrite=True (--overwrite)")
    for name, content in files.items():
        writing.write(folder / name, content, PluginError)
    return folder
