"""`CustomNode`: a layer that runs the user's own kernel."""

import contextlib
import copy
import functools
import inspect
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from .. import backend
from ..backend.datatypes import from_trt, to_trt
from ..core import dtypes
from ..core.expr import Expr, sym_max
from ..errors import ArgumentError, Error, PluginError, TraceError, UnsupportedError, outside_level
from ..graph import Graph, NodeCall, Tensor
from ..ops.base import as_operand, network_of
from ..ops.shapes import broadcast_shape, with_rank
from ..plugins import limits, signature, source
from ..plugins.description import Launch, Spec, as_floats, as_list, describe, output_specs, plain, specs_of
from ..plugins.kernel import Kernel, node_classes
from .module import Module
from .parameter import Buffer
from .plugin import exported
from .ports import Quantized, declared_types, raw_inputs, simulated

_SETTINGS = (
    "elementwise",
    "cuda",
    "arrays",
    "output_names",
    "aot",
    "independent_rows",
    "input_types",
    "plugin_library",
)


class CustomNode(Module):
    """A layer with a kernel of its own. Subclasses define `reference`, and one of `elementwise`, `cuda` and `kernel`.

    Each method gets the call's inputs, then the node's parameters and buffers. Plain attributes become constants in
    CUDA source; annotated class attributes also make the constructor's arguments. docs/plugins.md has the details.
    """

    elementwise: ClassVar[str | None] = None  # C++ statements that set the outputs from one element of each input
    cuda: Any = None  # C++ that defines `__global__ void kernel(inputs..., sizes..., outputs...)`
    arrays: ClassVar[str] = "torch"  # what a `kernel` method gets: "torch", "cupy" or "pycuda" arrays
    output_names: ClassVar[tuple[str, ...]] = ("y",)  # the outputs of `elementwise`
    input_types: ClassVar[Sequence[Any]] = ()  # a type, "qint8" or None for each input and weight
    plugin_library: ClassVar[Any] = None  # on standard TensorRT, use the plugin that `td.export_plugin` wrote for it
    aot: ClassVar[bool] = False  # on standard TensorRT, embed the kernel so that the plan needs no Python
    independent_rows: ClassVar[bool] = False  # whether it treats each row of the first axis alone, and keeps no state
    _defined_at: ClassVar[tuple[str, int]] = ("", 1)  # the class statement that holds the CUDA source

    def __init_subclass__(cls) -> None:
        node_classes.setdefault(cls.__name__, {})[cls.__module__] = cls
        if vars(cls).get("elementwise") or vars(cls).get("cuda") or not cls._defined_at[0]:
            frame = sys._getframe(1)
            cls._defined_at = frame.f_code.co_filename, frame.f_lineno

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        names = list(self._declared())
        given = dict(zip(names, args)) | kwargs
        missing = [name for name in names if name not in given and not hasattr(self, name)]
        if len(given) != len(args) + len(kwargs) or missing or not set(given) <= set(names):
            raise ArgumentError(f"{type(self).__name__} takes the attributes {names}, but got {args} and {kwargs}")
        vars(self).update(given)

    def _declared(self) -> dict[str, Any]:
        """The annotated attributes, with their types."""
        classes = [cls for cls in type(self).__mro__[::-1] if issubclass(cls, CustomNode) and cls is not CustomNode]
        declared = {name: kind for cls in classes for name, kind in inspect.get_annotations(cls).items()}
        return {name: kind for name, kind in declared.items() if name not in _SETTINGS and not name.startswith("_")}

    # With `*Any, **Any`, a checker lets a subclass name its own inputs.
    def reference(self, *inputs: Any, **_: Any) -> Any:
        """What the kernel computes, on torch tensors. The simulator calls it, with 16-bit floats as float32."""
        raise PluginError(f"{type(self).__name__} needs a reference method")

    def outputs(self, *inputs: Any, **_: Any) -> Any:
        """A Spec for each output. By default that is the first input, or for `elementwise` the broadcast shape."""
        if self.elementwise is None:
            return inputs[0]
        shape = [_widest(sizes) for sizes in zip(*(spec.shape for spec in inputs))]
        return [Spec(shape, inputs[0].dtype)] * len(as_list(self.output_names))

    def launch(self, *inputs: Any, **_: Any) -> Launch:
        """How to start a `cuda` kernel. By default, a thread for each element of the first input, and their count."""
        count = inputs[0].numel()
        return Launch((count + source.THREADS - 1) // source.THREADS, source.THREADS, [count])

    def workspace(self, *inputs: Any, **_: Any) -> Any:
        """Bytes of scratch memory. Unless that is 0, the kernel gets them after its outputs."""
        return 0

    def forward(self, *inputs: Any) -> Any:
        """Adds the node to the network, and returns its output, or a tuple of them."""
        tensors = [*map(as_operand, inputs), *(value for value in vars(self).values() if isinstance(value, Buffer))]
        network = network_of(*tensors)
        if network is None:
            raise TraceError(f"{type(self).__name__} needs an input that the network computes")
        if self.elementwise is not None:
            rank = len(broadcast_shape(*tensors))
            tensors = [with_rank(x, rank) for x in tensors]
        if type(self).reference is CustomNode.reference:
            self.reference()
        results = _emit(self, network, tensors)
        return results[0] if len(results) == 1 else tuple(results)

    def _attributes(self) -> dict[str, Any]:
        declared, found = self._declared(), {}
        for name in declared | vars(self):
            value = getattr(self, name, None)
            # `arrays` is the one setting that a loaded engine still needs.
            if isinstance(value, Buffer) or name.startswith("_") or (name in _SETTINGS and name != "arrays"):
                continue
            if name not in _SETTINGS and hasattr(CustomNode, name):
                raise PluginError(f"the attribute {name} hides CustomNode's own {name}; choose another name")
            found[name] = plain(name, value)
            if declared.get(name) in (float, "float") and isinstance(found[name], int):
                found[name] = float(found[name])  # or `1 / value` would divide ints in CUDA
        return found


def _widest(sizes: Sequence[Any]) -> Any:
    wide = [size for size in sizes if isinstance(size, Expr) or size != 1]
    return next((size for size in wide if isinstance(size, int)), None) or functools.reduce(sym_max, wide or [1])


def _emit(node: CustomNode, network: Graph, tensors: list[Tensor]) -> list[Tensor]:
    types = declared_types(type(node).__name__, node.input_types, len(tensors))
    raws = raw_inputs(network, tensors, types)
    specs = specs_of([(tuple(raw.shape), kind or from_trt(raw.dtype)) for raw, kind in zip(raws, types)])
    results = output_specs(node, specs)
    quantized = Quantized(network, tensors, types, [result.dtype for result in results])
    kernel, refusal = _described(node, specs, results, quantized, network.dtype)
    frozen = copy.copy(node)  # the simulator, like the engine, keeps the attributes that were traced
    reference = quantized.around(functools.partial(simulated, frozen.reference))
    call = NodeCall(kernel, quantized.enter(raws), [], reference, network.origin(0), node.independent_rows, refusal)
    if kernel.source is not None and not kernel.broadcasts:
        _check_launches(network, call)
    if node.plugin_library is not None and backend.has_plugins() and not refusal:
        outputs = exported(node.plugin_library, kernel)._emit(network, call.inputs, reference)
        if (given := [from_trt(raw.dtype).name for raw in outputs]) != [port.dtype for port in kernel.outputs]:
            raise PluginError(f"the plugin_library of {kernel.name} gives {given}, unlike the node; export it again")
    else:
        outputs = _added(network, call)
    return quantized.leave([network.wrap(output) for output in outputs])


def _described(
    node: CustomNode, specs: list[Spec], results: list[Spec], quantized: Quantized, floats: Any
) -> tuple[Kernel, str | None]:
    """Its kernel, and why that can't be built, if it can't. Outside INT8, qint8 tensors are floats."""
    if quantized.in_int8 or not quantized.ports:
        return describe(node, node._attributes(), specs, results, quantized.scales), None
    if node.elementwise is not None:
        return describe(node, node._attributes(), as_floats(specs, floats), as_floats(results, floats)), None
    kernel = describe(node, node._attributes(), specs, results)
    ports = [port._replace(dtype=spec.dtype.name) for port, spec in zip(kernel.outputs, as_floats(results, floats))]
    refusal = f'{kernel.name} has qint8 tensors, so it is built only in precision "int8", as by module_precision'
    return replace(kernel, outputs=ports), refusal


def _check_launches(network: Graph, call: NodeCall) -> None:
    """Refuses a launch that fits no size of the inputs, and warns of one that doesn't fit them all."""
    kernel, own = call.kernel, signature.own_limits(call.kernel)
    found = []
    for _, shapes in network.probe(lambda: [tuple(raw.shape) for raw in call.inputs]):
        with contextlib.suppress(Error, ZeroDivisionError):  # sizes that don't go together
            if not any(-1 in shape for shape in shapes):
                found.append(limits.refusal(kernel, shapes, own))
    if found and all(found):
        raise PluginError(found[0])
    if reason := next(filter(None, found), None):
        warnings.warn(f"{reason}. Calls with such shapes will be refused", stacklevel=outside_level())


def _added(network: Graph, call: NodeCall) -> list[Any]:
    """A plugin layer, or where none can serve, inputs that stand for the outputs until the builder splits there."""
    kernel, inputs = call.kernel, call.inputs
    types = [dtypes.as_dtype(port.dtype) for port in (*kernel.inputs, *kernel.outputs)]
    unfit = [dtype for dtype in types if not backend.plugins_take(dtype)]
    if unfit and kernel.aot and backend.has_plugins():
        raise UnsupportedError(f"{kernel.name} sets aot, but plugins take no {unfit[0]}; use int32, or leave aot out")
    if not unfit and not call.refusal:
        from ..plugins import standard

        network.plugins.append(arguments := standard.layer_arguments(kernel, inputs))
        layer = network.add(*arguments)
        outputs = [layer.get_output(index) for index in range(len(kernel.outputs))]
    else:
        stem = f"{network.scope.path or 'model'}/{kernel.name}_{len(network.node_calls)}"
        outputs = [
            network.raw.add_input(
                f"{stem}:{index}",
                to_trt(dtypes.as_dtype(port.dtype)),
                [size if isinstance(size, int) else -1 for size in port.shape],
            )
            for index, port in enumerate(kernel.outputs)
        ]
    network.node_calls.append(replace(call, outputs=outputs, origin=network.origin(network.raw.num_layers)))
    return outputs
