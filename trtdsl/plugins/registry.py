"""TensorRT's plugin registry: loading libraries into it, and finding what it holds."""

import ctypes
import difflib
import functools
import os
import re
import threading
from typing import Any, NamedTuple

from .. import backend
from ..backend import messages, trt
from ..core.paths import as_path
from ..errors import PluginError

Key = tuple[str, str, str]  # name, version, namespace
_libraries: dict[str, list[Key]] = {}  # what each loaded library registered
_refused: set[str] = set()  # libraries that are open, but registered nothing
_loading = threading.Lock()
_INTERNAL = re.compile(r"Myelin.*|Cask.*WeightsTransformerPlugin")


class PluginInfo(NamedTuple):
    """A registered plugin. `fields` gives each field's type; `library` is None unless `load_plugins` loaded it."""

    name: str
    version: str
    namespace: str
    fields: dict[str, str]
    library: str | None


@functools.cache
def ready() -> Any:
    """The registry, holding the plugins that come with TensorRT."""
    trt.init_libnvinfer_plugins(messages.logger(), "")
    return trt.get_plugin_registry()


def _creators(registry: Any = None) -> dict[Key, Any]:
    return {(c.name, c.plugin_version, c.plugin_namespace): c for c in (registry or ready()).all_creators or ()}


def label(key: Key) -> str:
    name, version, namespace = key
    return f"{name} (version {version}{f', namespace {namespace}' if namespace else ''})"


def is_registered(key: Key) -> bool:
    return key in _creators()


def library_of(key: Key) -> str | None:
    return next((path for path, keys in _libraries.items() if key in keys), None)


def find(key: Key) -> Any:
    """The plugin's creator."""
    creators = _creators()
    if key not in creators:
        names = difflib.get_close_matches(key[0], {name for name, _, _ in creators})
        near = ", ".join(label(other) for other in creators if other[0] in names)
        advice = f"did you mean {near}?" if near else "call td.load_plugins(path) first; td.list_plugins() shows all"
        raise PluginError(f"the plugin {label(key)} isn't registered; {advice}")
    return creators[key]


def _info(key: Key, creator: Any) -> PluginInfo:
    fields = {field.name: field.type.name.lower() for field in creator.field_names or ()}
    return PluginInfo(*key, fields, library_of(key))


def contents(registry: Any) -> list[PluginInfo]:
    # TensorRT registers some for its own use, which report an internal error when asked for their fields.
    creators = sorted(_creators(registry).items())
    return [_info(key, creator) for key, creator in creators if not _INTERNAL.fullmatch(key[0])]


def list_plugins() -> list[PluginInfo]:
    """Every registered plugin, with its fields."""
    return contents(ready())


def load_plugins(path: str | os.PathLike[str]) -> list[PluginInfo]:
    """Loads a library of C++ plugins, which runs its code, and returns the plugins that it registered.

    It may register them itself, or export `getCreators` or `getPluginCreators`. Loading it again changes nothing.
    """
    file = as_path(path).resolve()
    if not file.is_file():
        raise PluginError(f"there is no plugin library at {file}")
    with _loading:
        if str(file) not in _libraries:
            _libraries[str(file)] = _load(str(file))
    return [_info(key, find(key)) for key in _libraries[str(file)]]


def _load(path: str) -> list[Key]:
    before, was_open = _creators(), _is_open(path) and path not in _refused
    try:
        library = ctypes.CDLL(path)  # never unloaded, since the registry points into it
    except OSError as error:
        raise PluginError(f"can't load the plugin library {path}: {error}") from None
    messages.take_errors()
    # `load_library` fails for creators that registered themselves, so it comes second.
    export = next((name for name in ("getCreators", "getPluginCreators") if hasattr(library, name)), None)
    if export and len(_creators()) == len(before):
        ready().load_library(path)
    added, errors = [key for key in _creators() if key not in before], messages.take_errors()
    if not added and not was_open:
        _refused.add(path)
        advice = {
            None: "it must be built for this release, and use REGISTER_TENSORRT_PLUGIN or export getCreators",
            "getCreators": "it must export setLoggerFinder too, and none of its plugins may be registered already",
            "getPluginCreators": "some releases no longer read getPluginCreators, so export getCreators",
        }[export]
        raise PluginError(f"{path} registered no new plugin with {backend.release()}; {advice}\n{errors}".strip())
    return added


def _is_open(path: str) -> bool:
    """Whether the program loaded the library itself, in which case its plugins are registered already."""
    try:
        return hasattr(os, "RTLD_NOLOAD") and bool(ctypes.CDLL(path, os.RTLD_NOLOAD))
    except OSError:
        return False
