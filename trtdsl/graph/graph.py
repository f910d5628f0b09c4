"""`Graph`: an INetworkDefinition while layers are added, with the little that we keep beside it."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from .. import backend
from ..backend import layers, messages, trt
from ..backend.datatypes import as_weights, repaired, to_trt
from ..core import dtypes
from ..core.dtypes import DType
from ..core.expr import evaluate
from ..core.signature import UNBOUNDED, Input, corner, dims_of, show
from ..errors import Error, ShapeError, TraceError, UnsupportedError, user_line
from .records import NodeCall, Operation, Origin, Scope
from .sizes import SymInt, name_size
from .tensor import Tensor
from .value import Value
from .widening import Widening

T = TypeVar("T")


class Graph:
    """The network that tensors emit into. `raw` is the real INetworkDefinition."""

    def __init__(self, scope: Scope | None = None) -> None:
        self.builder = backend.new_builder(messages.logger())
        self.raw = new_network(self.builder)
        self.scope = scope or Scope()
        self.inputs: list[Input] = []
        self.origins: list[Origin] = []  # by the layer's index, since the user may rename it
        self.buffers: dict[tuple[str, str], np.ndarray] = {}  # TensorRT only points at weights
        self.unloaded: set[Value] = set()
        self.operations: list[Operation] = []
        self.node_calls: list[NodeCall] = []
        self.plugins: list[Any] = []  # the bindings don't keep these alive
        self.required_plugins: list[dict[str, Any]] = []  # name, version, namespace and library of C++ plugins
        self.ranges: Mapping[str, float] = {}  # a calibration's
        self.widening: Widening | None = None  # only while a model runs in 16 bits
        self._raw_inputs: list[Any] = []
        self._constants: dict[Any, Any] = {}
        self._names: set[str] = set()
        self._replacing: Origin | None = None
        self._replacements: dict[Any, Any] = {}

    @property
    def dtype(self) -> DType:
        """The float type of the module being traced."""
        return self.scope.dtype

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs a module's forward. A traced network also gives it a path and a precision."""
        return module.forward(*args, **kwargs)

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        """Attributes new layers to a module, and gives them its precision."""
        self.register()
        outer, self.scope = self.scope, scope
        try:
            yield
            self.register()
        finally:
            self.scope = outer

    @contextlib.contextmanager
    def replacing(self, origin: Origin) -> Iterator[None]:
        """Gives a pass's layers, and its errors, the origin of what it replaces."""
        with self.inside(origin.scope):
            self._replacing = origin
            try:
                yield
            except Error as error:
                raise located(error, origin) from None
            finally:
                self._replacing = None

    def replace(self, old: Any, new: Any) -> None:
        """Makes the tensors that stood for one ITensor stand for another, as the network's outputs do."""
        self._replacements[old] = new
        if self.is_exposed(old):
            outputs, name = layers.outputs(self.raw), old.name
            if self.raw.is_debug_tensor(old):
                self.raw.unmark_debug(old)
                self.raw.mark_debug(new)
            for tensor in outputs:  # all of them, to keep their order
                self.raw.unmark_output(tensor)
            old.name, new.name = f"{name}/replaced", name
            for tensor in outputs:
                self.raw.mark_output(self.latest(tensor))

    def is_exposed(self, raw: Any) -> bool:
        """Whether an ITensor is an output, or is marked for a debug listener."""
        return bool(raw.is_network_output or self.raw.is_debug_tensor(raw))

    def latest(self, raw: Any) -> Any:
        """An ITensor, or what passes have put in its place."""
        while raw in self._replacements:
            raw = self._replacements[raw]
        return raw

    def add_input(self, spec: Input, raw: Any = None) -> Tensor:
        """Declares an input, or a range for one that the network already has."""
        shape = [size if isinstance(size, int) else -1 for size in spec.shape]
        if raw is None:
            raw = self.raw.add_input(spec.name, to_trt(spec.dtype), shape)
        if raw is None:
            raise ShapeError(f"TensorRT refuses the input {spec}: {messages.take_errors()}")
        raw.shape = shape
        for axis, size in enumerate(spec.shape):
            if not isinstance(size, int):
                raw.set_dimension_name(axis, size.name)
        self.inputs.append(spec)
        self._raw_inputs.append(raw)
        return Tensor(Value.traced(self, raw))

    def add(
        self,
        method: str,
        /,
        *args: Any,
        weights: Mapping[str, np.ndarray] = {},
        inputs: Mapping[int, Any] = {},
        finish: Callable[[Any], None] | None = None,
        **attributes: Any,
    ) -> Any:
        """Calls `add_<method>`, with `weights` as its last arguments, sets inputs and attributes, then `finish`es."""
        arrays = {name: np.require(array, requirements=["C", "A"]) for name, array in weights.items()}
        self.register()
        layer = getattr(self.raw, f"add_{method}")(*args, *map(as_weights, arrays.values()))
        if layer is None:
            raise UnsupportedError(f"TensorRT refuses this {method} layer: {messages.take_errors()}")
        for index, tensor in inputs.items():
            layer.set_input(index, tensor)
        for name, value in attributes.items():
            setattr(layer, name, value)
        if finish:
            finish(layer)
        self.register(by_hand=False)
        self.buffers.update({(layer.name, name): array for name, array in arrays.items()})
        return layer

    def emit(self, method: str, /, *args: Any, **options: Any) -> Tensor:
        """`add`, and the first output as a tensor."""
        if self.widening:
            return self.widening.emit(method, args, options)
        return self.wrap(self.add(method, *args, **options))

    def wrap(self, raw: Any) -> Tensor:
        """The tensor for an ITensor of this network, or for a layer's first output."""
        if raw is None:
            raise UnsupportedError(f"the add_* call returned None: {messages.take_errors()}")
        self.register()
        tensor = raw if isinstance(raw, trt.ITensor) else raw.get_output(0)
        try:
            return Tensor(Value.traced(self, tensor))
        except (RuntimeError, ValueError) as error:  # how the bindings report an invalid layer
            if isinstance(error, Error):
                raise
            reason = messages.take_errors()
            layer = next((layer for layer in layers.walk(self.raw) if tensor in layers.outputs(layer)), raw)
            raise ShapeError(f"TensorRT refuses {self.describe(layer)}: {reason}") from None

    def origin(self, position: int, by_hand: bool = False) -> Origin:
        """That of a layer or a custom node that is added now."""
        return self._replacing or Origin(self.scope, user_line(), position, by_hand)

    def register(self, by_hand: bool = True) -> None:
        """Names the layers added since the last call after the current module, and notes their origin."""
        for index in range(len(self.origins), self.raw.num_layers):
            layer = self.raw.get_layer(index)
            # A default name follows the layer's, but comes out of the builder garbled.
            unnamed = [(n, out) for n, out in enumerate(layers.outputs(layer)) if _has_default_name(out, layer)]
            if layer.name.startswith("(Unnamed") or layer.name in self._names:
                layer.name = f"{self.scope.path or 'model'}/{layers.kind(layer).lower()}_{index}"
            for number, output in unnamed:
                output.name = f"{layer.name}:{number}"
            layer.metadata = layer.metadata or layer.name  # it outlasts fusion, for `Engine.profile`
            self.origins.append(self.origin(index, by_hand))
            self._names.add(layer.name)

    def walk(self, start: int = 0) -> Iterator[tuple[Any, Origin]]:
        """Every layer, live or not, with its origin."""
        self.register()
        return zip(layers.walk(self.raw, start), self.origins[start:])

    def weights(self, layer: Any, name: str) -> np.ndarray | None:
        """A layer's weights, flat. None for bf16 and fp8 ones that we didn't add, which TensorRT can't give back."""
        array = repaired(getattr(layer, name))
        if array is None or not array.size:
            return np.empty(0)
        array = array if isinstance(array, np.ndarray) else self.buffers.get((layer.name, name))
        return None if array is None else array.reshape(-1)

    def constant(self, data: Any, dtype: Any = None) -> Tensor:
        """An array or a constant tensor as a tensor of this network."""
        value = data.value if isinstance(data, Tensor) else None
        array = dtypes.to_numpy(data) if value is None else value.array
        own = array.dtype if value is None else value.dtype
        dtype = dtypes.as_dtype(dtype or (dtypes.float32 if own == np.float64 else own))
        key = (value, array.shape, dtype)
        if key not in self._constants or value is None:
            self.unloaded.update(value.unloaded if value else ())
            with np.errstate(over="ignore"):
                stored = array.astype(dtype, copy=value is None)
            if dtype.itemsize == 1 and dtype != dtypes.bool_:  # TensorRT reserves these for quantized weights
                wide = self.emit("constant", array.shape, weights={"weights": stored.astype(np.float32)})
                return self.emit("cast", wide.raw, to_trt(dtype))
            self._constants[key] = self.emit("constant", array.shape, weights={"weights": stored}).value
            if self.widening and (array.ndim == 0 if value is None else not data._is_weight):
                self.widening.note_constant(self._constants[key].raw, array if value else array.copy(), stored)
        return Tensor(self._constants[key])

    def sizes(self, sizes: Sequence[Any]) -> Any:
        """Ints and SymInts as a 1-D int64 ITensor."""
        parts = []
        for dynamic, run in itertools.groupby(sizes, lambda size: isinstance(size, SymInt)):
            if dynamic:
                parts += [size.raw for size in run]
                continue
            numbers = tuple(map(int, run))
            if numbers not in self._constants:
                self._constants[numbers] = self.constant(np.array(numbers, np.int64)).raw
            parts.append(self._constants[numbers])
        return parts[0] if len(parts) == 1 else self.emit("concatenation", parts, axis=0).raw

    def require(self, condition: Tensor, message: str) -> None:
        """Makes the engine refuse input shapes for which a condition on sizes is false."""
        self.add("assertion", condition.raw, message)

    @contextlib.contextmanager
    def fixed(self, sizes: Mapping[str, int]) -> Iterator[None]:
        """Fixes the Dims for a while, so that TensorRT infers every tensor's shape at these sizes."""
        if not sizes:  # after any assignment of a shape, TensorRT infers them all again
            yield
            return
        calls = [call for call in self.node_calls if call.splits]
        changed = [(raw, raw.shape) for raw in [*self._raw_inputs, *(raw for call in calls for raw in call.outputs)]]
        try:
            for spec, raw in zip(self.inputs, self._raw_inputs):
                raw.shape = spec.at(sizes)
            for call in calls:
                shapes = [tuple(raw.shape) for raw in call.inputs]
                for raw, output in zip(call.outputs, call.kernel.outputs):
                    raw.shape = [evaluate(size, lambda i, axis: shapes[i][axis]) for size in output.shape]  # noqa: B023
            yield
        finally:
            for raw, shape in changed:
                raw.shape = shape

    def read_at(self, read: Callable[[], T], sizes: Mapping[str, int] | None = None) -> T | None:
        """`read()` with the Dims at these sizes, or at `opt`. None if the network is invalid there."""
        try:
            with self.fixed(sizes or corner(dims_of(self.inputs), "opt")):
                return read()
        except (RuntimeError, ValueError):
            messages.take_errors()
            return None

    def shapes_at(self, tensors: Sequence[Any], sizes: Mapping[str, int] | None = None) -> list[tuple[int, ...]] | None:
        """The shapes of ITensors with the Dims at these sizes, or at `opt`. None if the network is invalid there."""
        return self.read_at(lambda: [tuple(raw.shape) for raw in tensors], sizes)

    def probe(self, read: Callable[[], T]) -> list[tuple[dict[str, int], T]]:
        """`read()` at the corners of the declared ranges. Those at which the network is invalid are left out."""
        dims = dims_of(self.inputs)
        high = {dim.name: 64 * (i + 2) if dim.max == UNBOUNDED else dim.max for i, dim in enumerate(dims)}
        low = corner(dims, "min")

        def attempt(lowered: list[list[str]]) -> tuple[list[tuple[dict[str, int], T]], bool]:
            points = [low, corner(dims, "opt"), high, *(high | {name: low[name] for name in some} for some in lowered)]
            results, distinct = [], {tuple(point.values()): point for point in points}
            for sizes in distinct.values():
                with contextlib.suppress(RuntimeError, ValueError, ZeroDivisionError), self.fixed(sizes):
                    results.append((sizes, read()))
            return results, len(results) == len(distinct)

        # Many Dims are lowered by halves, in which any two still differ both ways. Where some must be equal, the
        # network is invalid at too many of those corners, so each Dim is lowered alone.
        bits = itertools.product(range(len(low).bit_length()), (0, 1))
        halves = [[name for index, name in enumerate(low) if index >> bit & 1 == side] for bit, side in bits]
        results, all_valid = attempt(halves) if len(halves) < len(low) else ([], False)
        if not all_valid:
            results, _ = attempt([[name] for name in low])
        messages.take_errors()
        return results

    def shapes(self, tensors: Sequence[Any]) -> list[tuple[int | str, ...]]:
        """The shapes of ITensors, with names such as "batch" for dynamic sizes."""
        known = [tuple(raw.shape) for raw in tensors]
        dynamic = any(size < 0 for shape in known for size in shape)
        samples = self.probe(lambda: [tuple(raw.shape) for raw in tensors]) if dynamic else []
        return [
            tuple(
                size if size >= 0 else name_size((at, seen[i][axis]) for at, seen in samples if seen[i][axis] >= 0)
                for axis, size in enumerate(shape)
            )
            for i, shape in enumerate(known)
        ]

    def describe(self, layer: Any) -> str:
        """A layer and its input shapes, for an error."""
        tensors = layers.reads(layer)
        try:
            shapes = " on " + " and ".join(map(show, self.shapes(tensors))) if tensors else ""
        except (RuntimeError, ValueError):
            shapes = ""
        return f"the layer {layer.name}{shapes}"

    def blame(self, error: Error, text: str) -> Error:
        """Points an error at the source of the first layer that TensorRT's `text` names."""
        for match in re.finditer(r"/[a-z_0-9]+_(\d+)", text):
            layer = self.raw.get_layer(int(match[1])) if int(match[1]) < len(self.origins) else None
            if layer is not None and layer.name in text:
                error.args = (f"{error.args[0]}\nat {self.describe(layer)}",)
                return located(error, self.origins[int(match[1])])
        return error

    def own(self, tensor: Tensor) -> None:
        if not tensor.is_constant and tensor.network is not self:
            raise TraceError("this tensor comes from another trace; don't keep tensors between calls of forward")


def new_network(builder: Any) -> Any:
    return builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))


def located(error: Error, origin: Origin) -> Error:
    """The error, pointing at a module and a line of the user's."""
    error.module, error.location = origin.scope.label, origin.location
    return error


def _has_default_name(tensor: Any, layer: Any) -> bool:
    return tensor.name.startswith(("(Unnamed", f"{layer.name}_output")) and not tensor.is_network_output
