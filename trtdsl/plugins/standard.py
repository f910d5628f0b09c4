"""A custom node as an IPluginV3. Importing this module imports TensorRT, whose classes it extends.

One creator serves every node: a plugin's only field is its `Kernel`, as JSON.
"""

import ctypes
import functools
import json
import threading
from collections.abc import Sequence
from typing import Any

from .. import backend, cuda
from ..backend import trt
from ..backend.datatypes import field_bytes, to_trt
from ..core import dtypes
from ..core.expr import INTEGER_OPS, evaluate
from ..errors import PluginError
from . import aot, failures, launch
from .kernel import Kernel, size_at

NAME, VERSION, NAMESPACE = "CustomNode", "1", "trtdsl"
_offered = threading.local()
_registering = threading.Lock()


def _fields(content: bytes) -> tuple[Any, Any]:
    """A collection, and the field that it only points into."""
    field = trt.PluginField("kernel", content, trt.PluginFieldType.UNKNOWN)
    return trt.PluginFieldCollection([field]), field


class NodePlugin(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    def __init__(self, kernel: Kernel) -> None:
        for base in NodePlugin.__bases__:
            base.__init__(self)  # type: ignore[misc]
        self.plugin_name, self.plugin_version, self.plugin_namespace = NAME, VERSION, NAMESPACE
        self.num_outputs, self.metadata_string = len(kernel.outputs), kernel.name
        self.kernel, self._content = kernel, kernel.encode()
        self._collection, self._field = _fields(self._content)
        self._types = [to_trt(dtypes.as_dtype(port.dtype)) for port in (*kernel.inputs, *kernel.outputs)]
        self._prepared: tuple[Any, launch.Launcher] | None = None

    def get_capability_interface(self, type: Any) -> Any:
        return self

    def clone(self) -> "NodePlugin":
        return NodePlugin(self.kernel)

    def attach_to_context(self, context: Any) -> "NodePlugin":
        return self.clone()

    def get_fields_to_serialize(self) -> Any:
        return self._collection

    def get_output_data_types(self, input_types: Any) -> list[Any]:
        return self._types[len(self.kernel.inputs) :]

    def get_output_shapes(self, inputs: Any, shape_inputs: Any, expr_builder: Any) -> list[Any]:
        ops = {op: functools.partial(expr_builder.operation, getattr(trt.DimensionOperation, op)) for op in INTEGER_OPS}

        def size(tree: Any) -> Any:
            return evaluate(tree, lambda index, axis: inputs[index][axis], ops, expr_builder.constant)

        return [trt.DimsExprs([size(tree) for tree in port.shape]) for port in self.kernel.outputs]

    def supports_format_combination(self, pos: int, in_out: Any, num_inputs: int) -> bool:
        return bool(in_out[pos].desc.format == trt.TensorFormat.LINEAR and in_out[pos].desc.type == self._types[pos])

    def get_workspace_size(self, inp: Any, out: Any) -> int:
        corners = ([tuple(getattr(desc, which)) for desc in inp] for which in ("min", "opt", "max"))
        return max(size_at(self.kernel.workspace, shapes) for shapes in corners)

    # TensorRT requires these three, but `enqueue` learns all that it needs from its own arguments.
    def configure_plugin(self, inp: Any, out: Any) -> None:
        pass

    def on_shape_change(self, inp: Any, out: Any) -> None:
        pass

    def set_tactic(self, tactic: int) -> None:
        pass

    def enqueue(
        self, input_desc: Any, output_desc: Any, inputs: Any, outputs: Any, workspace: int, stream: int
    ) -> None:
        with failures.recorded():
            call = [tuple(desc.dims) for desc in input_desc], list(inputs), list(outputs), workspace
            # The launcher is kept, since a CUDA graph goes on using the temporaries that it owns.
            if self._prepared is None or self._prepared[0] != call:
                device = cuda.device(int(cuda.check(cuda.driver().cuCtxGetDevice())))
                self._prepared = call, launch.prepare(self.kernel, device, *call)
            self._prepared[1](stream)


class NodeCreator(trt.IPluginCreatorV3One):
    def __init__(self) -> None:
        trt.IPluginCreatorV3One.__init__(self)
        self.name, self.plugin_version, self.plugin_namespace = NAME, VERSION, NAMESPACE
        self._collection, self._field = _fields(b"")
        self.field_names = self._collection

    def create_plugin(self, name: str, field_collection: Any, phase: Any) -> NodePlugin:
        with failures.recorded():
            content = b"".join(field_bytes(field) for field in field_collection if field.name == "kernel")
            try:
                kernel = vars(_offered).get("kernels", {}).get(content) or Kernel.from_json(json.loads(content))
            except (ValueError, KeyError, TypeError):
                raise PluginError("a custom node in this plan is damaged, or comes from a later trtdsl") from None
            return NodePlugin(kernel.bound())


def register(kernels: Sequence[Kernel] = ()) -> Any:
    """The registered creator. The plugins that this thread creates next use these kernels' own node objects."""
    _offered.kernels = {kernel.encode(): kernel for kernel in kernels}
    registry = trt.get_plugin_registry()
    with _registering:
        if _creator() not in registry.all_creators:
            registry.register_creator(_creator(), NAMESPACE)
    return _creator()


@functools.cache
def _creator() -> NodeCreator:
    return NodeCreator()


def create(kernel: Kernel) -> NodePlugin:
    collection, _field = _fields(kernel.encode())
    plugin = register([kernel]).create_plugin(NAME, collection, trt.TensorRTPhase.BUILD)
    if not backend.can_free_plugins():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(plugin))  # unlike a list's reference, this one outlasts the exit
    return plugin


def layer_arguments(kernel: Kernel, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """The `add_*` method and the arguments of the node's layer, whose first outputs are the kernel's."""
    return aot.layer_arguments(kernel, inputs) if kernel.aot else ("plugin_v3", list(inputs), [], create(kernel))
