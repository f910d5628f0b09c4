"""`python -m trtdsl`. Each command is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
from collections.abc import Sequence
from typing import Any

from .. import __version__
from ..command import guarded
from . import bench, build, check, doctor, export_plugin, inspect

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="trtdsl", description="Build, inspect, check and time TensorRT engines.")
    parser.add_argument("--version", action="version", version=f"trtdsl {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (doctor, inspect, check, bench, build, export_plugin):
        command = commands.add_parser(
            module.__name__.rpartition(".")[2].replace("_", "-"), help=module.__doc__, description=module.__doc__
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)

    def run() -> Any:
        args = parser.parse_args(argv)
        return args.run(args)

    return guarded(run)
