"""Every public name says what it is."""

import functools
import importlib
import inspect

import pytest

MODULES = (
    "trtdsl",
    "trtdsl.nn",
    "trtdsl.nn.functional",
    "trtdsl.nn.init",
    "trtdsl.compat.linalg",
    "trtdsl.compat.jit",
    "trtdsl.compat.fx",
    "trtdsl.amp",
    "trtdsl.compiler",
    "trtdsl.cuda",
    "trtdsl.cuda.amp",
    "trtdsl.onnx",
    "trtdsl.utils.checkpoint",
    "trtdsl.nn.utils",
    "trtdsl.nn.utils.parametrizations",
    "trtdsl.nn.utils.parametrize",
    "trtdsl.command",
    "zoo",
)


def is_ours(value):
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or ""
    return name.partition(".")[0] in ("trtdsl", "zoo")


def has_docstring(value):
    """Dataclasses and named tuples make one up from their fields, which doesn't count."""
    if inspect.isclass(value):
        text = vars(value).get("__doc__")
        return bool(text) and not text.startswith(f"{value.__name__}(")
    return bool(value.__doc__)


def members(cls):
    """The public methods and properties that a class has from our code."""
    kinds = property | functools.cached_property | classmethod | staticmethod
    for owner in filter(is_ours, cls.__mro__):
        for name, member in vars(owner).items():
            if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, kinds)):
                yield f"{owner.__name__}.{name}", member


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_a_docstring_of_its_own(module):
    module, found = importlib.import_module(module), {}
    for name in module.__all__:
        value = getattr(module, name)
        if is_ours(value):  # not a constant, or one of numpy's names
            found[name] = value
            found.update(members(value) if inspect.isclass(value) else ())
    assert found
    assert [name for name, value in found.items() if not has_docstring(value)] == []
