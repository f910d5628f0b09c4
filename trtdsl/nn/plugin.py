"""`Plugin`: a layer that runs a registered TensorRT plugin."""

import functools
import os
from collections.abc import Callable
from typing import Any

from .. import backend
from ..backend import layers, trt
from ..core import storage
from ..errors import ArgumentError, TraceError, UnsupportedError
from ..graph import NodeCall
from ..ops.base import as_operand, network_of
from ..plugins import fields, registry
from ..plugins.kernel import Kernel
from .custom import raw_inputs, simulated
from .module import Module


class Plugin(Module):
    """A V3 or V2 plugin from TensorRT's registry, with its fields as keyword arguments.

    `reference` computes the same on torch tensors. Without one, the network builds but can't be simulated.
    """

    def __init__(
        self,
        name: str,
        /,
        version: str = "1",
        namespace: str = "",
        *,
        reference: Callable[..., Any] | None = None,
        **fields: Any,
    ) -> None:
        if reference is not None and not callable(reference):
            raise ArgumentError(f"reference must be a function of torch tensors, but is {reference!r}")
        self.name, self.version, self.namespace = name, str(version), namespace
        self.reference, self.fields = reference, fields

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
        key = self.name, self.version, self.namespace
        plugin, arrays = fields.create(registry.find(key), self.fields)
        network.plugins += [plugin, arrays]
        raws, library = raw_inputs(network, tensors), registry.library_of(key)
        if isinstance(plugin, trt.IPluginV3):
            outputs = layers.outputs(network.add("plugin_v3", raws, [], plugin))
        else:
            outputs = layers.outputs(network.add("plugin_v2", raws, plugin))
        needed = {"name": self.name, "version": self.version, "namespace": self.namespace, "library": library}
        if needed not in network.required_plugins:
            network.required_plugins.append(needed)
        if self.reference:
            # Nothing runs this kernel. It tells the engine cache of all that the plugin's behaviour depends on.
            contents = [part for name, array in arrays.items() for part in (name, array.tobytes())]
            checksum = storage.digest(key, library and os.path.getmtime(library), *contents)
            kernel = Kernel(self.name, "", {"checksum": checksum}, [], [], source="")
            reference = functools.partial(simulated, self.reference)
            network.node_calls.append(
                NodeCall(kernel, raws, outputs, reference, network.origin(network.raw.num_layers))
            )
        results = [network.wrap(output) for output in outputs]
        return results[0] if len(results) == 1 else tuple(results)
