"""From a custom node's methods and attributes to a `Kernel`."""

import copy
import inspect
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from ..core import dtypes
from ..core.expr import Expr, as_tree
from ..errors import PluginError
from . import nvrtc, source
from .kernel import Kernel, Port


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


class _Dynamic(Expr):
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
        Spec(tuple(n if n >= 0 else _Dynamic("size", index, axis) for axis, n in enumerate(shape)), dtype)
        for index, (shape, dtype) in enumerate(tensors)
    ]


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


def describe(node: Any, attributes: dict[str, Any], specs: list[Spec]) -> Kernel:
    name = type(node).__name__
    forms = [form for form in ("elementwise", "cuda", "kernel") if getattr(node, form, None) is not None]
    if len(forms) != 1 or not (
        callable(node.kernel) if forms == ["kernel"] else isinstance(getattr(node, forms[0]), str)
    ):
        raise PluginError(f"{name} needs exactly one of: an `elementwise` string, a `cuda` string, a `kernel` method")
    arguments = _bind(node, "reference", len(specs), "the inputs, then the weights")
    results = as_list(_ask(node, "outputs", specs))
    if not results or not all(isinstance(result, Spec) for result in results):
        raise PluginError(f"{name}.outputs must return td.Spec(shape, dtype), or several of them")
    inputs, outputs = ([_port(spec, name) for spec in side] for side in (specs, results))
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
        return replace(kernel, node=copy.copy(node))  # so that a later change to the node can't change an engine
    code = source.located(getattr(node, forms[0]), *node._defined_at)
    if forms == ["cuda"]:
        code, launch = source.whole_kernel(code, inputs + outputs, attributes), _ask(node, "launch", specs)
    else:
        code = source.elementwise_kernel(code, *_named_ports(kernel, arguments, node.output_names), attributes)
        count, per_block = results[0].numel(), source.THREADS * source.LANES
        sizes = [count, *(size for spec in (results[0], *specs) for size in spec.shape)]
        launch = Launch((count + per_block - 1) // per_block, source.THREADS, sizes)
    if not isinstance(launch, Launch) or not all(1 <= len(as_list(side)) <= 3 for side in (launch.grid, launch.block)):
        raise PluginError(f"{name}.launch must return td.Launch(grid, block, sizes), with one to three axes for each")
    grid, block, sizes, (shared,) = (
        _trees(part, f"{name}.launch") for part in (launch.grid, launch.block, launch.sizes, [launch.shared])
    )
    kernel = replace(kernel, source=code, grid=grid, block=block, sizes=sizes, shared=shared)
    _check_source(kernel)
    return replace(kernel, broadcasts=forms == ["elementwise"])


def _check_source(kernel: Kernel) -> None:
    """Compiles it, and compares its parameters with what it will be given, so that mistakes show on any machine."""
    try:
        ptx = nvrtc.compile_source(f"{kernel.source}{source.pointee_probe()}", kernel.name, 80, ptx=True).decode()
    except PluginError:  # for the message about the user's code alone
        ptx = nvrtc.compile_source(kernel.source, kernel.name, 80, ptx=True).decode()
    entry = re.search(r"\.entry kernel\((.*?)\)", ptx, flags=re.DOTALL)
    found = re.findall(r"\.param\s+\.(\w+)", entry[1]) if entry else []
    counts = len(kernel.inputs), len(kernel.sizes), len(kernel.outputs)
    wanted = ["64"] * counts[0] + ["32"] * counts[1] + ["64"] * (counts[2] + bool(kernel.workspace))
    if [kind.lstrip("usb") for kind in found] != wanted:
        raise PluginError(
            f"the kernel of {kernel.name} must take {counts[0]} input pointers, {counts[1]} ints and "
            f"{counts[2]} output pointers{', then the workspace' if kernel.workspace else ''}, in that order"
        )
    if codes := re.search(r"trtdsl_pointees\[\d+\] = \{(.*?)\}", ptx):
        pointees = [[None, None, *source.POINTEES][int(code)] for code in codes[1].split(",")]
        _check_pointees(kernel, "input", kernel.inputs, pointees)
        _check_pointees(kernel, "output", kernel.outputs, pointees[counts[0] + counts[1] :])


def _check_pointees(kernel: Kernel, side: str, ports: Sequence[Port], pointees: Sequence[str | None]) -> None:
    """Floats may be read as integers, for their bits, and anything as bytes or vectors."""
    for index, (port, pointee) in enumerate(zip(ports, pointees)):
        dtype = source.POINTEES.get(pointee or "", port.dtype)
        packs = "int" in dtype and ("float" in port.dtype or dtypes.as_dtype(port.dtype).itemsize == 1)
        if dtype != port.dtype and not packs:
            advice = f"declare it as `{source.C_TYPES[port.dtype]}*`"
            if "float" in port.dtype and "float" in dtype:
                advice += ", or as `T*`, the type of the first float tensor in any precision"
            raise PluginError(
                f"the kernel of {kernel.name} takes {side} {index} as `{pointee}*`, but it is {port.dtype}; {advice}"
            )


def _bind(node: Any, method: str, count: int, order: str) -> list[str]:
    """The names of the parameters that take so many tensors."""
    signature = inspect.signature(getattr(node, method))
    stream = {"stream": None} if method == "kernel" and "stream" in signature.parameters else {}
    try:
        return list(signature.bind(*range(count), **stream).arguments)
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
    dtype = dtypes.as_dtype(spec.dtype).name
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
