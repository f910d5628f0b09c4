"""Reads a module of an installed package again, with `trtdsl` wherever it imports `torch`."""

import builtins
import functools
import importlib.util
import sys
import types
from pathlib import Path

import trtdsl as td


def swapped(name, also=()):
    """`also` holds the modules that it imports layers from, which are swapped too. Other imports stay as they are."""
    return _load(name, tuple(also))


@functools.cache
def _load(name, also):
    spec = importlib.util.find_spec(name)

    def load(target, globals=None, locals=None, fromlist=(), level=0):
        full = importlib.util.resolve_name("." * level + target, spec.parent)
        top, *rest = full.split(".")
        if top == "torch":
            return functools.reduce(lambda module, part: getattr(module, part, None), rest, td) if fromlist else td
        real = builtins.__import__(full, fromlist=fromlist)
        if not fromlist or "*" in fromlist:
            return real
        found = {item: getattr(real, item) for item in fromlist}
        for item, value in found.items():
            if getattr(value, "__module__", None) in also:
                found[item] = getattr(_load(value.__module__, also), value.__name__)
            elif item in ("register_model", "register_notrace_module", "register_notrace_function"):
                found[item] = _unregistered
        return types.SimpleNamespace(**found)

    module = types.ModuleType(f"swapped.{name}")
    module.__builtins__ = vars(builtins) | {"__import__": load}
    sys.modules[module.__name__] = module
    exec(compile(Path(spec.origin).read_text(), spec.origin, "exec"), vars(module))
    return module


def _unregistered(function=None):
    """The package's registry already holds each model under its name."""
    return function or _unregistered
