"""Running a model's forward once, following the calls of its modules."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..core.dtypes import DType
from ..core.signature import Input, bind_inputs, leaves, map_structure
from ..errors import ArgumentError, Error, TraceError
from ..graph import Graph, ModuleCall, Tensor, Trace, Value
from ..graph.widening import Widening
from ..nn import Module
from ..nn.state import watching
from ..ops.casts import convert
from .outputs import OutputTypes, check_named, mark
from .precision import Precisions


def _values(structure: Any) -> list[Value]:
    return [leaf._value for leaf in leaves(structure) if isinstance(leaf, Tensor)]


def _recast(structure: Any, old: DType, new: DType) -> Any:
    """Carries the tensors that are in one precision over to another."""

    def carry(x: Any) -> Any:
        moves = isinstance(x, Tensor) and not x.is_constant and x.dtype == old
        return convert(x, new).view_of(x) if moves else x

    return structure if old == new else map_structure(carry, structure)


class _Recorder(Graph):
    """A graph that gives each module a path and a precision."""

    def __init__(self, precisions: Precisions) -> None:
        super().__init__(precisions.scope(None))
        self.precisions = precisions
        self.widening = None if precisions.names == {"fp32"} else Widening(self)
        self.calls: list[ModuleCall] = []
        self._paths: dict[int, str] = {}
        self._roots: dict[str, Module] = {}
        self._root_names: Counter[str] = Counter()
        self.weight_names: dict[Value, str] = {}
        self._depth = 0

    def adopt(self, module: Module, path: str) -> None:
        """Names a tree of modules, and their weights."""
        self._roots[path] = module
        for name, child in module.named_modules(prefix=path):
            self._paths.setdefault(id(child), name)
        for name, tensor in [*module.named_parameters(path), *module.named_buffers(path)]:
            self.weight_names.setdefault(tensor._value, name)

    def _path_of(self, module: Module) -> str:
        """A module outside the traced tree is named after its class. A function's first model keeps its own paths."""
        if id(module) not in self._paths:
            name = ".".join(filter(None, [self.scope.path, type(module).__name__]))
            self._root_names[name] += 1
            name += f"_{self._root_names[name]}" if self._root_names[name] > 1 else ""
            self.adopt(module, "" if "" not in self._roots and not self._depth and module._modules else name)
        return self._paths[id(module)]

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        path, kind, outer, given = self._path_of(module), type(module).__name__, self.dtype, _values([args, kwargs])
        scope = self.precisions.scope(path, f"{path} ({kind})" if path else kind)
        self._depth += 1
        try:
            with self.inside(scope):
                args, kwargs = _recast((args, kwargs), outer, scope.dtype)
                result = _recast(module.forward(*args, **kwargs), scope.dtype, outer)
        except Error as error:
            error.locate(scope.label)
            raise
        finally:
            self._depth -= 1
        sizes = {id(parameter): int(parameter.numel()) for parameter in module.parameters()}
        self.calls.append(
            ModuleCall(path, kind, self._depth, bool(module._modules), sizes, scope.dtype, given, _values(result))
        )
        return result


def record(model: Any, inputs: Sequence[Input], precisions: Precisions, output_dtype: OutputTypes) -> Trace:
    """The layers that a module, or a function of tensors, emits."""
    is_module, is_class = isinstance(model, Module), isinstance(model, type)
    if is_class or not callable(model) or (hasattr(model, "state_dict") and not is_module):
        kind = "a class; create the model first" if is_class else f"a {type(model).__name__}"
        raise ArgumentError(f"trace takes a trtdsl.nn.Module (not torch's) or a function of tensors, but got {kind}")
    graph = _Recorder(precisions)
    if is_module:
        graph.adopt(model, "")
    tensors = {spec.name: graph.add_input(spec) for spec in inputs}
    tensors = {name: convert(x, graph.dtype) if x.is_floating_point() else x for name, x in tensors.items()}
    call = bind_inputs(model.forward if is_module else model, tensors)
    try:
        with watching():
            form = mark(graph, model(*call.args, **call.kwargs), output_dtype)
    except Error as error:
        error.locate("")
        raise
    graph.widening = None  # passes choose their own types
    if not graph.raw.num_outputs:
        raise TraceError("the model returned no tensor; does forward end in a return statement?")
    check_named(graph, output_dtype)
    precisions.check_matched(call.path for call in graph.calls)
    name = getattr(model, "__name__", type(model).__name__)
    return Trace(graph, form, precisions.precision, name, precisions.names, graph.calls, graph.weight_names)
