"""Finding what `my_file.py:MyModel` or `package.module:create` names."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..core.paths import as_path
from ..core.wording import suggest
from ..errors import ArgumentError, Error, Location


def find(target: str) -> Any:
    """The module, class or function that a name stands for."""
    source, _, name = target.rpartition(":")
    if not source or not name.isidentifier():
        raise ArgumentError(f"name a model as my_file.py:MyModel or package.module:MyModel, but got {target!r}")
    module = _blamed(f"importing {source}", lambda: _import(source))
    if name not in vars(module):
        raise ArgumentError(f"{source} has no {name!r}{suggest(name, vars(module))}")
    found = vars(module)[name]
    if not callable(found):
        raise ArgumentError(f"{target} is a {type(found).__name__}, not a model, its class or a function")
    return found


def create(target: str, /, **arguments: Any) -> Any:
    """The model that a name stands for. A class, or a function that needs no more arguments, is called to make it."""
    found, name = find(target), target.rpartition(":")[2]
    if not isinstance(found, type) and hasattr(found, "forward"):
        if arguments:
            raise ArgumentError(f"{name} has been created already, so it takes no {min(arguments)}; name its class")
        return found
    try:
        inspect.signature(found).bind(**arguments)
    except (TypeError, ValueError) as error:
        if isinstance(found, type) or arguments:
            raise ArgumentError(f"{name} can't be created ({error}); name a function that returns it") from None
        return found  # a function of tensors
    return _blamed(f"calling {name}", lambda: found(**arguments))


def _import(source: str) -> ModuleType:
    if not source.endswith(".py"):
        sys.path.insert(0, "")
        return importlib.import_module(source)
    path = as_path(source).resolve()
    if not path.is_file():
        raise ArgumentError(f"there is no file {path}")
    # As when Python runs it, its neighbours can be imported. Under its own name, engines can find its custom nodes.
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"_trtdsl_user_{path.stem}"
    spec: Any = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _blamed(doing: str, action: Callable[[], Any]) -> Any:
    """Runs the user's code. What it raises becomes a td.Error that points at their line."""
    try:
        return action()
    except Error:
        raise
    except Exception as error:
        failure = ArgumentError(f"{doing} raised {type(error).__name__}: {error}")
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename not in (__file__, importlib.__file__) and not frame.filename.startswith("<frozen"):
                failure.location = Location(frame.filename, frame.lineno or 0, frame.name)
        raise failure from error
