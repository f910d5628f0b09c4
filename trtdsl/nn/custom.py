"""`CustomNode`: a layer that runs the user's own kernel."""

import ast
import functools
import inspect
import linecache
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .. import backend, dtypes
from ..errors import ArgumentError, PluginError, TraceError
from ..expr import Expr, as_tree, sym_max
from ..graph import Graph, NodeCall, Tensor
from ..ops.base import as_operand, network_of
from ..ops.casts import raw_as
from ..ops.shapes import broadcast_shape, with_rank
from ..plugins import nvrtc, source
from ..plugins.kernel import Kernel, Port, node_classes
from .module import Module
from .parameter import Buffer


@dataclass(frozen=True)
class Spec:
    """A tensor's shape and type, as a custom node's methods see them. Dynamic sizes do integer arithmetic."""

    shape: Sequence[Any]
    dtype: Any

    def numel(self) -> Any:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Launch:
    """How a CUDA kernel is started. `sizes` become its int arguments; `shared` is dynamic shared memory in bytes."""

    grid: Any
    block: Any
    sizes: Sequence[Any] = ()
    shared: Any = 0


class CustomNode(Module):
    """A layer with a kernel of its own. Subclasses define `reference`, and one of `elementwise`, `cuda` and `kernel`.

    Each method gets the call's inputs, then the node's parameters and buffers. Plain attributes become constants in
    CUDA source; annotated class attributes also make the constructor's arguments. docs/plugins.md has the details.
    """

    elementwise: ClassVar[str | None] = None  # C++ statements that set the outputs from one element of each input
    cuda: ClassVar[str | None] = None  # C++ that defines `__global__ void kernel(inputs..., sizes..., outputs...)`
    arrays: ClassVar[str] = "torch"  # what a `kernel` method gets: "torch", "cupy" or "pycuda" arrays
    output_names: ClassVar[tuple[str, ...]] = ("y",)  # the outputs of `elementwise`
    aot: ClassVar[bool] = False  # on standard TensorRT, embed the kernel so that the plan needs no Python
    _code: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        node_classes.setdefault(cls.__name__, {})[cls.__module__] = cls
        if code := vars(cls).get("elementwise") or vars(cls).get("cuda"):
            frame = sys._getframe(1)
            file = frame.f_code.co_filename
            cls._code = f"#line {_line_of(code, file, frame.f_lineno)} {source.quoted(file)}\n{code}"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        names = self._declared()
        given = dict(zip(names, args)) | kwargs
        missing = [name for name in names if name not in given and not hasattr(self, name)]
        if len(given) != len(args) + len(kwargs) or missing or not set(given) <= set(names):
            raise ArgumentError(f"{type(self).__name__} takes the attributes {names}, but got {args} and {kwargs}")
        vars(self).update(given)

    def _declared(self) -> list[str]:
        classes = [cls for cls in type(self).__mro__[::-1] if issubclass(cls, CustomNode)]
        names = dict.fromkeys(name for cls in classes for name in inspect.get_annotations(cls))
        return [name for name in names if not hasattr(CustomNode, name)]

    def reference(self, *inputs: Any) -> Any:
        """What the kernel computes, on torch tensors. The simulator calls it, with 16-bit floats as float32."""
        raise PluginError(f"{type(self).__name__} needs a reference method")

    def outputs(self, *inputs: Spec) -> Any:
        """A Spec for each output. By default that is the first input, or for `elementwise` the broadcast shape."""
        if self.elementwise is None:
            return inputs[0]
        shape = [_widest(sizes) for sizes in zip(*(spec.shape for spec in inputs))]
        return [Spec(shape, inputs[0].dtype)] * len(self.output_names)

    def launch(self, *inputs: Spec) -> Launch:
        """How to start a `cuda` kernel. By default, a thread for each element of the first input, and their count."""
        count = inputs[0].numel()
        return Launch((count + source.THREADS - 1) // source.THREADS, source.THREADS, [count])

    def workspace(self, *inputs: Spec) -> Any:
        """Bytes of scratch memory. Unless that is 0, the kernel gets them after its outputs."""
        return 0

    def forward(self, *inputs: Any) -> Any:
        tensors = [*map(as_operand, inputs), *(value for value in vars(self).values() if isinstance(value, Buffer))]
        network = network_of(*tensors)
        if network is None:
            raise TraceError(f"{type(self).__name__} needs an input that the network computes")
        if self.elementwise is not None:
            rank = len(broadcast_shape(*tensors))
            tensors = [with_rank(x, rank) for x in tensors]
        own = next((x.dtype for x in tensors if not x.is_constant and x.is_floating_point()), dtypes.float32)
        types = [own if x.is_floating_point() else x.dtype for x in tensors]
        raws = [raw_as(network, x, dtype) for x, dtype in zip(tensors, types)]
        specs = [
            Spec(tuple(n if n >= 0 else Expr("size", index, axis) for axis, n in enumerate(x.value.dims)), dtype)
            for index, (x, dtype) in enumerate(zip(tensors, types))
        ]
        results = _emit(network, self._describe(specs), raws, self._simulate)
        return results[0] if len(results) == 1 else tuple(results)

    def _simulate(self, *inputs: Any) -> Sequence[Any]:
        result = self.reference(*(x.float() if x.is_floating_point() else x for x in inputs))
        return result if isinstance(result, tuple | list) else [result]

    def _attributes(self) -> dict[str, Any]:
        declared = {name: getattr(self, name) for name in self._declared() if hasattr(self, name)}
        found = {}
        for name, value in (declared | vars(self)).items():
            if isinstance(value, Buffer) or name.startswith("_"):
                continue
            items = [v.item() if isinstance(v, np.generic) else v for v in _as_list(value)]
            if not (value is None or isinstance(value, str) or all(isinstance(v, int | float) for v in items)):
                raise PluginError(
                    f"the attribute {name} is a {type(value).__name__}, which an engine can't store; use a number, "
                    "a string, a tuple of numbers or a buffer"
                )
            found[name] = items if isinstance(value, tuple | list) else items[0]
        return found

    def _describe(self, specs: list[Spec]) -> Kernel:
        name, attributes = type(self).__name__, self._attributes()
        forms = [form for form in ("elementwise", "cuda", "kernel") if getattr(self, form, None) is not None]
        if len(forms) != 1 or self.arrays not in ("torch", "cupy", "pycuda"):
            raise PluginError(
                f"{name} needs exactly one of elementwise, cuda and kernel (on torch, cupy or pycuda arrays)"
            )
        if type(self).reference is CustomNode.reference:
            self.reference()
        try:
            arguments = list(inspect.signature(self.reference).bind(*specs).arguments)
        except TypeError:
            raise PluginError(
                f"{name}.reference must take {len(specs)} tensors: the inputs, then the weights"
            ) from None
        results = _as_list(self.outputs(*specs))
        if not results or not all(isinstance(result, Spec) for result in results):
            raise PluginError(f"{name}.outputs must return td.Spec(shape, dtype), or several of them")
        inputs, outputs = (
            [Port(dtypes.as_dtype(s.dtype).name, _trees(s.shape)) for s in side] for side in (specs, results)
        )
        common = name, type(self).__module__, attributes, inputs, outputs
        if forms == ["kernel"]:
            return Kernel(*common, as_tree(self.workspace(*specs)), node=self)
        if forms == ["cuda"]:
            code = source.whole_kernel(self._code, inputs + outputs, attributes)
            launch, workspace = self.launch(*specs), self.workspace(*specs)
        else:
            names = [*arguments, *self.output_names]
            if len({*names}) != len(specs) + len(outputs) or any(port.shape != outputs[0].shape for port in outputs):
                raise PluginError(
                    f"{name} needs one shape for its outputs, and a name for each tensor, but has {names}"
                )
            code = source.elementwise_kernel(
                self._code, dict(zip(arguments, inputs)), dict(zip(self.output_names, outputs)), attributes
            )
            count, per_block = results[0].numel(), source.THREADS * source.LANES
            sizes = [count, *(size for spec in (results[0], *specs) for size in spec.shape)]
            launch, workspace = Launch((count + per_block - 1) // per_block, source.THREADS, sizes), 0
        nvrtc.compile_source(code, name, 80, ptx=True)  # so that mistakes show now, on any machine
        geometry = _trees(launch.grid), _trees(launch.block), as_tree(launch.shared), _trees(launch.sizes)
        return Kernel(*common, as_tree(workspace), code, *geometry, node=self)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def _trees(sizes: Any) -> list[Any]:
    return [as_tree(size) for size in _as_list(sizes)]


def _widest(sizes: Sequence[Any]) -> Any:
    wide = [size for size in sizes if isinstance(size, Expr) or size != 1]
    return next((size for size in wide if isinstance(size, int)), None) or functools.reduce(sym_max, wide or [1])


def _line_of(code: str, file: str, class_line: int) -> int:
    """The line of the Python file on which a kernel's string starts, or else that of its class."""
    try:
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(file)))))
    except SyntaxError:  # a notebook cell with magics
        return class_line
    lines = [node.lineno for node in nodes if isinstance(node, ast.Constant) and node.value == code]
    return min(lines, key=lambda line: abs(line - class_line), default=class_line)


def _emit(network: Graph, kernel: Kernel, inputs: list[Any], reference: Any) -> list[Tensor]:
    """A plugin layer, or where there are none, inputs that stand for the outputs until the builder splits there."""
    if backend.has_plugins():
        from ..plugins import standard

        layer = standard.add_node(network, kernel, inputs, aot=kernel.node.aot)
        outputs = [layer.get_output(index) for index in range(len(kernel.outputs))]
    else:
        stem = f"{network.path or 'model'}/{kernel.name}_{len(network.node_calls)}"
        outputs = [
            network.raw.add_input(
                f"{stem}:{index}",
                dtypes.to_trt(dtypes.as_dtype(port.dtype)),
                [size if isinstance(size, int) else -1 for size in port.shape],
            )
            for index, port in enumerate(kernel.outputs)
        ]
    network.node_calls.append(NodeCall(kernel, inputs, outputs, reference, network.path, not backend.has_plugins()))
    return [network.wrap(output) for output in outputs]
