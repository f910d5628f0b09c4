"""Run an engine on this GPU, and compare with the expected results that its build stored."""

import argparse

from ..runtime import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("plan", help="the engine's file, built with --store-expected")
    add("--device", type=int, default=0, metavar="INDEX", help="the GPU to use (default: 0)")
    add("--allow-code", action="store_true", help="run the modules, plugin libraries and host code that the file needs")


def run(args: argparse.Namespace) -> None:
    print(load(args.plan, args.device, allow_code=args.allow_code).check())
