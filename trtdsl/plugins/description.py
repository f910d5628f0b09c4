"""From a custom node's methods and attributes to a `Kernel`."""

import copy
import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from ..core import dtypes
from ..core.expr import Expr, as_tree
from ..errors import PluginError
from . import signature, source
from .kernel import Kernel, Port


class _Quantized(str):
    """The type of a float tensor that a kernel gets as int8 with a scale. It equals its name."""

    name, itemsize = "qint8", 1


QINT8 = _Quantized(_Quantized.name)
SCALES = "input_scales", "output_scales"


def port_type(given: Any) -> Any:
    return QINT8 if str(given).removeprefix("torch.") == QINT8 else dtypes.as_dtype(given)


@dataclass(frozen=True)
class Spec:
    """A tensor's shape and type, as a custom node's methods see them. Dynamic sizes do integer arithmetic."""

    shape: Sequence[Any]
    dtype: Any

    def numel(self) -> Any:
        """The product of the sizes."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class Launch:
    """How a CUDA kernel is started. `sizes` become its int arguments; `shared` is dynamic shared memory in bytes."""

    grid: Any
    block: Any
    sizes: Sequence[Any] = ()
    shared: Any = 0


class Dynamic(Expr):
    """A dynamic size in a Spec. Branching on one would silently fix one branch for every shape."""

    __hash__ = object.__hash__

    def _refuse(self, *other: Any) -> NoReturn:
        raise PluginError(
            "a dynamic size can't be compared or become a Python number; "
            "only +, -, *, //, %, td.sym_min and td.sym_max work on it"
        )

    __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __index__ = __truediv__ = __rtruediv__ = _refuse

    def __eq__(self, other: object) -> bool:
        return (isinstance(other, Expr) and as_tree(self) == as_tree(other)) or self._refuse()


def specs_of(tensors: Sequence[tuple[Sequence[int], Any]]) -> list[Spec]:
    """Specs for a node's inputs, from their shapes, with -1 for a dynamic size, and their types."""
    return [
        Spec(tuple(n if n >= 0 else Dynamic("size", index, axis) for axis, n in enumerate(shape)), dtype)
        for index, (shape, dtype) in enumerate(tensors)
    ]


def as_floats(specs: Sequence[Spec], dtype: Any) -> list[Spec]:
    """The specs with this type in the place of qint8."""
    return [Spec(spec.shape, dtype) if spec.dtype is QINT8 else spec for spec in specs]


def plain(name: str, value: Any) -> Any:
    """An attribute's value as JSON data."""
    items = [item.item() if isinstance(item, np.generic) else item for item in as_list(value)]
    if not (value is None or isinstance(value, str) or all(isinstance(item, int | float) for item in items)):
        raise PluginError(
            f"the attribute {name} is a {type(value).__name__}, which an engine can't store; use a number, "
            "a string, a tuple of numbers or a buffer"
        )
    return items if isinstance(value, tuple | list) else items[0]


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def output_specs(node: Any, specs: list[Spec]) -> list[Spec]:
    """What its `outputs` method gives, once the node's form is known to be sound."""
    name = type(node).__name__
    forms = _forms(node)
    if len(forms) != 1 or not (
        callable(node.kernel) if forms == ["kernel"] else isinstance(getattr(node, forms[0]), str)
    ):
        raise PluginError(f"{name} needs exactly one of: an `elementwise` string, a `cuda` string, a `kernel` method")
    argument_names(node, len(specs))
    results = as_list(_ask(node, "outputs", specs))
    if not results or not all(isinstance(result, Spec) for result in results):
        raise PluginError(f"{name}.outputs must return td.Spec(shape, dtype), or several of them")
    return [Spec(result.shape, port_type(result.dtype)) for result in results]


def _forms(node: Any) -> list[str]:
    return [form for form in ("elementwise", "cuda", "kernel") if getattr(node, form, None) is not None]


def argument_names(node: Any, count: int) -> list[str]:
    return _bind(node, "reference", count, "the inputs, then the weights")


def main_type(node: Any, ports: Sequence[Port]) -> str:
    """`T`: the type of the first float tensor, but for the inputs that declare theirs."""
    free = [port for index, port in enumerate(ports) if [*node.input_types[index:], None][0] is None]
    return next((port.dtype for port in (*free, *ports) if "float" in port.dtype), ports[0].dtype)


def describe(
    node: Any, attributes: dict[str, Any], specs: list[Spec], results: list[Spec], scales: Sequence[float | None] = ()
) -> Kernel:
    """`scales` are those of the inputs and outputs that are qint8. One that has none gets 1."""
    name, forms, arguments = type(node).__name__, _forms(node), argument_names(node, len(specs))
    inputs, outputs = ([_port(spec, name) for spec in side] for side in (specs, results))
    ports, main = [*inputs, *outputs], main_type(node, [*inputs, *outputs])
    factors = [scale or 1.0 for scale in scales] or [1.0] * len(ports)
    quantized = {index: factors[index] for index, spec in enumerate([*specs, *results]) if spec.dtype is QINT8}
    if quantized:
        if taken := set(SCALES) & set(attributes):
            raise PluginError(f"{name} has qint8 tensors, whose scales are {min(taken)}; rename that attribute")
        attributes = attributes | dict(zip(SCALES, (factors[: len(inputs)], factors[len(inputs) :])))
    kernel = Kernel(name, type(node).__module__, attributes, inputs, outputs, aot=bool(node.aot))
    if forms != ["elementwise"]:
        kernel = replace(kernel, workspace=_trees([_ask(node, "workspace", specs)], f"{name}.workspace")[0])
    if forms == ["kernel"]:
        if node.aot:
            raise PluginError(f"{name} sets aot, but only CUDA source can be embedded in a plan, not a Python method")
        if node.arrays not in ("torch", "cupy", "pycuda"):
            raise PluginError(f"{name}.arrays must be 'torch', 'cupy' or 'pycuda', but is {node.arrays!r}")
        count = len(inputs) + len(outputs) + bool(kernel.workspace)
        _bind(node, "kernel", count, "the inputs, the weights, the outputs, then any workspace")
        frozen = copy.copy(node)  # so that a later change to the node can't change an engine
        vars(frozen).update({key: tuple(attributes[key]) for key in SCALES if quantized})
        return replace(kernel, node=frozen)
    code = source.located(getattr(node, forms[0]), *node._defined_at)
    if forms == ["cuda"]:
        code, launch = source.whole_kernel(code, ports, main, attributes), _ask(node, "launch", specs)
    else:
        named = _named_ports(kernel, arguments, node.output_names)
        code = source.elementwise_kernel(code, *named, main, attributes, quantized)
        count, per_block = results[0].numel(), source.THREADS * source.LANES
        sizes = [count, *(size for spec in (results[0], *specs) for size in spec.shape)]
        launch = Launch((count + per_block - 1) // per_block, source.THREADS, sizes)
    if not isinstance(launch, Launch) or not all(1 <= len(as_list(side)) <= 3 for side in (launch.grid, launch.block)):
        raise PluginError(f"{name}.launch must return td.Launch(grid, block, sizes), with one to three axes for each")
    grid, block, sizes, (shared,) = (
        _trees(part, f"{name}.launch") for part in (launch.grid, launch.block, launch.sizes, [launch.shared])
    )
    kernel = replace(kernel, source=code, grid=grid, block=block, sizes=sizes, shared=shared)
    return replace(signature.checked(kernel), broadcasts=forms == ["elementwise"])


def _bind(node: Any, method: str, count: int, order: str) -> list[str]:
    """The names of the parameters that take so many tensors."""
    taken = inspect.signature(getattr(node, method))
    stream = {"stream": None} if method == "kernel" and "stream" in taken.parameters else {}
    try:
        return list(taken.bind(*range(count), **stream).arguments)
    except TypeError:
        raise PluginError(f"{type(node).__name__}.{method} must take {count} tensors: {order}") from None


def _ask(node: Any, method: str, specs: list[Spec]) -> Any:
    if not callable(getattr(node, method)):
        raise PluginError(f"{type(node).__name__}.{method} must be a method that takes a td.Spec for each input")
    _bind(node, method, len(specs), "a td.Spec for each input, then for each weight")
    return getattr(node, method)(*specs)


def _trees(sizes: Any, owner: str) -> list[Any]:
    for size in as_list(sizes):
        if not isinstance(size, Expr) and (not isinstance(size, int | np.integer) or size < 0):
            raise PluginError(f"{owner} must give sizes as whole numbers of 0 or more, but gave {size!r}")
    return [as_tree(size) for size in as_list(sizes)]


def _port(spec: Spec, name: str) -> Port:
    dtype = "int8" if spec.dtype is QINT8 else dtypes.as_dtype(spec.dtype).name
    if dtype not in source.C_TYPES:
        raise PluginError(f"{name} has a tensor of {dtype}, but a node takes only {', '.join(source.C_TYPES)}")
    return Port(dtype, _trees(spec.shape, f"{name}.outputs"))


def _named_ports(kernel: Kernel, arguments: list[str], output_names: Any) -> tuple[dict[str, Port], dict[str, Port]]:
    """An element-wise kernel's tensors, under the names by which its code knows them."""
    results = as_list(output_names)
    if len(arguments) != len(kernel.inputs):
        raise PluginError(f"{kernel.name}.reference must name each input, since `elementwise` uses those names")
    if len(results) != len(kernel.outputs):
        raise PluginError(f"{kernel.name} has {len(kernel.outputs)} outputs, but its output_names are {results}")
    names = [*arguments, *results, *kernel.attributes]
    if twice := [name for name in names if names.count(name) > 1]:
        raise PluginError(
            f"{kernel.name} uses the name {twice[0]!r} twice among its inputs, output_names and attributes"
        )
    shape = kernel.outputs[0].shape
    if any(port.shape != shape for port in kernel.outputs) or len(shape) != len(kernel.inputs[0].shape):
        raise PluginError(f"every output of the element-wise {kernel.name} must have its inputs' broadcast shape")
    return dict(zip(arguments, kernel.inputs)), dict(zip(results, kernel.outputs))
