"""`Plugin`: a layer that runs a registered TensorRT plugin."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from .. import backend
from ..backend import layers, trt
from ..core import storage
from ..errors import ArgumentError, PluginError, TraceError, UnsupportedError
from ..graph import Graph, NodeCall
from ..ops.base import as_operand, network_of
from ..plugins import fields, registry
from ..plugins.description import QINT8
from ..plugins.kernel import Kernel
from .module import Module
from .ports import declared_types, raw_inputs, simulated


class Plugin(Module):
    """A V3 or V2 plugin from TensorRT's registry, with its fields as keyword arguments.

    `reference` computes the same on torch tensors. Without one, the network builds but can't be simulated.
    `input_types` has a type or None for each input. The other floats all get the type of the first of them.
    """

    def __init__(
        self,
        name: str,
        /,
        version: str = "1",
        namespace: str = "",
        *,
        reference: Callable[..., Any] | None = None,
        input_types: Sequence[Any] = (),
        **fields: Any,
    ) -> None:
        if reference is not None and not callable(reference):
            raise ArgumentError(f"reference must be a function of torch tensors, but is {reference!r}")
        self.name, self.version, self.namespace = name, str(version), namespace
        self.reference, self.input_types, self.fields = reference, input_types, fields

    def forward(self, *inputs: Any) -> Any:
        """Adds the plugin's layer to the network, and returns its output, or a tuple of them."""
        if not backend.has_plugins():
            raise UnsupportedError(
                f"{backend.release()} can't put the plugin {self.name} in a network; "
                "install trtdsl's [tensorrt] extra, or write the kernel as a td.CustomNode"
            )
        tensors = [as_operand(x) for x in inputs]
        network = network_of(*tensors)
        if network is None:
            raise TraceError(f"the plugin {self.name} needs an input that the network computes")
        types = declared_types(self.name, self.input_types, len(tensors))
        if QINT8 in map(str, types):
            raise PluginError(f"the plugin {self.name} can't be told a scale, so only a td.CustomNode takes qint8")
        reference = self.reference and functools.partial(simulated, self.reference)
        results = [network.wrap(raw) for raw in self._emit(network, raw_inputs(network, tensors, types), reference)]
        return results[0] if len(results) == 1 else tuple(results)

    def _emit(self, network: Graph, raws: list[Any], reference: Any) -> list[Any]:
        key = self.name, self.version, self.namespace
        plugin, arrays = fields.create(registry.find(key), self.fields)
        network.plugins += [plugin, arrays]
        library = registry.library_of(key)
        if isinstance(plugin, trt.IPluginV3):
            outputs = layers.outputs(network.add("plugin_v3", raws, [], plugin))
        else:
            outputs = layers.outputs(network.add("plugin_v2", raws, plugin))
        needed = {"name": self.name, "version": self.version, "namespace": self.namespace, "library": library}
        if needed not in network.required_plugins:
            network.required_plugins.append(needed)
        if reference:
            # Nothing runs this kernel. It tells the engine cache of all that the plugin's behaviour depends on.
            contents = [part for name, array in arrays.items() for part in (name, array.tobytes())]
            checksum = storage.digest(key, library and os.path.getmtime(library), *contents)
            kernel = Kernel(self.name, "", {"checksum": checksum}, [], [], source="")
            network.node_calls.append(
                NodeCall(kernel, raws, outputs, reference, network.origin(network.raw.num_layers))
            )
        return outputs


def exported(library: Any, kernel: Kernel) -> Plugin:
    """The plugin that a node's `plugin_library` holds, with the node's attributes as its fields."""
    found = registry.load_plugins(library)
    if len(found) != 1:
        raise PluginError(
            f"the plugin_library of {kernel.name} must add the one plugin that td.export_plugin wrote, "
            f"but {library} adds {len(found)}; let trtdsl be the first to load it"
        )
    plugin = Plugin(*found[0][:3])
    plugin.fields = {name: value for name, value in kernel.attributes.items() if value is not None}
    return plugin
