"""Write a custom node's CUDA source as a C++ plugin, with a CMake project."""

import argparse
import ast
import re
from typing import Any

from ..core.signature import Dim
from ..errors import ArgumentError
from ..tools.plugin_export import export_plugin
from . import shapes, user_code


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("node", metavar="FILE.py:NAME", help="a td.CustomNode, its class, or a function that returns it")
    add("folder", help="where to write the project")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="an argument of the class, such as slope=0.1")
    shapes.add_arguments(parser)
    add("--name", help="the plugin's name (default: that of the class)")
    add("--plugin-version", default="1", metavar="VERSION", help="default: %(default)s")
    add("--namespace", default="", help="default: none")
    add("--overwrite", action="store_true", help="replace files that differ")


def run(args: argparse.Namespace) -> None:
    node = user_code.create(args.node, **dict(map(_argument, args.set)))
    has_batch = any(re.search(r"[=,] *batch\b", text) for text in args.input)
    inputs = shapes.inputs(args, Dim("batch", max=2) if has_batch else 1)  # a plugin has no use for a Dim's range
    names = {"name": args.name, "version": args.plugin_version, "namespace": args.namespace}
    folder = export_plugin(node, args.folder, *inputs, overwrite=args.overwrite, **names)
    print(f"Wrote the plugin to {folder}. {folder / 'README.md'} says how to build and use it")


def _argument(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        raise ArgumentError(f"--set takes Python values, as in slope=0.1 or \"mode='max'\", but got {text!r}") from None
