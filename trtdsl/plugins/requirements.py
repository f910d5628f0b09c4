"""Making sure that the custom nodes and plugins of an engine are there."""

from collections.abc import Sequence
from typing import Any

from .. import backend
from ..errors import PluginError
from . import registry
from .kernel import Kernel


def satisfy(kernels: Sequence[Kernel], plugins: Sequence[dict[str, Any]], allow_code: bool) -> list[Kernel]:
    """The kernels, ready to run. Raises PluginError, naming what is missing.

    Call it on the thread that will deserialize the plan, just before it does.
    """
    for plugin in plugins:
        _require(plugin, allow_code)
    ready = [kernel.bound(allow_code) for kernel in kernels]
    if backend.has_plugins():  # even with no kernels, since a plan that lost its metadata may hold some
        from . import standard

        standard.register(ready)
        registry.ready()
    return ready


def _require(plugin: dict[str, Any], allow_code: bool) -> None:
    key, library = (plugin["name"], plugin["version"], plugin["namespace"]), plugin["library"]
    missing = f"this engine needs the plugin {registry.label(key)}"
    if allow_code and library and not registry.is_registered(key):
        try:
            registry.load_plugins(library)
        except PluginError as error:
            raise PluginError(f"{missing}, but {error}") from None
    if not registry.is_registered(key):
        origin = f", which came from {library}" if library else ""
        trust = ", or pass allow_code=True if you trust the file" if library and not allow_code else ""
        raise PluginError(f"{missing}{origin}; call td.load_plugins(path) before loading{trust}")
