"""Running a model's forward, and following the calls of its modules."""

import contextlib
import functools
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ..core import nesting
from ..core.dtypes import DType
from ..errors import ArgumentError, Error, TraceError
from ..graph import Graph, ModuleCall, Tensor, Trace, Value
from ..graph.widening import Widening
from ..nn import tree
from ..nn.state import StateError, watching
from ..ops.casts import convert
from .arguments import Arguments
from .guesses import Guesses, settled
from .onnx import is_source
from .outputs import OutputTypes, check_named, mark
from .precision import Precisions

if TYPE_CHECKING:
    from .pytorch import Session


class _Recorder(Graph):
    """A graph that gives each module a path and a precision."""

    def __init__(self, precisions: Precisions, guesses: Guesses, ranges: Mapping[str, float]) -> None:
        super().__init__(precisions.scope(None))
        self.precisions, self.ranges = precisions, ranges
        self.widening = None if precisions.names == {"fp32"} else Widening(self)
        self.calls: list[ModuleCall] = []
        self._paths: dict[int, str] = {}
        self._roots: dict[str, Any] = {}
        self._root_names: Counter[str] = Counter()
        self.weight_names: dict[Value, str] = {}
        self._depth = 0
        self.torch: Session | None = None
        self.keeps_inputs = False  # whether a torch module has put aside values that came from them
        if "torch.nn" in sys.modules:
            from . import pytorch

            self.torch = pytorch.Session(self, guesses)

    def _adopt(self, module: Any, path: str) -> None:
        """Names a tree of modules, and their weights."""
        self._roots[path] = module
        for name, child in tree.walk(module, path, set()):
            self._paths.setdefault(id(child), name)
            if self.torch and tree.is_torch(child):
                self.torch.adopt(name, child)
        for held in sorted(tree.tensors(module, path), key=lambda held: not held.is_parameter):
            if isinstance(held.tensor, Tensor):
                self.weight_names.setdefault(held.tensor._value, held.name)

    def path_of(self, module: Any) -> str:
        """A module outside the traced tree is named after its class. A function's first model keeps its own paths."""
        if id(module) not in self._paths:
            name = ".".join(filter(None, [self.scope.path, type(module).__name__]))
            self._root_names[name] += 1
            name += f"_{self._root_names[name]}" if self._root_names[name] > 1 else ""
            self._adopt(module, "" if "" not in self._roots and not self._depth and tree.children(module) else name)
        return self._paths[id(module)]

    def _values(self, structure: Any) -> list[Value]:
        leaves = (self.torch.peek(leaf) if self.torch else leaf for _, leaf in nesting.walk(structure))
        return [leaf._value for leaf in leaves if isinstance(leaf, Tensor)]

    def _recast(self, structure: Any, old: DType, new: DType) -> Any:
        """Carries the tensors that are in one precision over to another."""

        def carry(x: Any) -> Any:
            moves = isinstance(x, Tensor) and not x.is_constant and x.dtype == old
            return convert(x, new).view_of(x) if moves else x

        change = functools.partial(self.torch.carried, change=carry) if self.torch else carry
        return structure if old == new else nesting.mapped(change, structure)

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], forward: Any = None) -> Any:
        path, kind, outer, given = self.path_of(module), type(module).__name__, self.dtype, self._values([args, kwargs])
        scope = self.precisions.scope(path, f"{path} ({kind})" if path else kind)
        self._depth += 1
        try:
            with self.inside(scope):
                args, kwargs = self._recast((args, kwargs), outer, scope.dtype)
                result = self._recast((forward or module.forward)(*args, **kwargs), scope.dtype, outer)
        except Error as error:
            error.locate(scope.label)
            raise
        finally:
            self._depth -= 1
        with self.torch.unseen() if self.torch else contextlib.nullcontext():
            sizes = {id(held.tensor): int(held.tensor.numel()) for held in tree.tensors(module) if held.is_parameter}
        has_children = bool(tree.children(module).keys() - {"parametrizations"})
        results = self._values(result)
        if forward is None or any(value.network for value in [*given, *results]):
            self.calls.append(ModuleCall(path, kind, self._depth, has_children, sizes, scope.dtype, given, results))
        return result

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with self.torch.running() if self.torch else contextlib.nullcontext(), watching():
                yield
        except Error as error:
            error.locate("")
            raise

    def run(self, model: Any, arguments: Arguments, output_dtype: OutputTypes, twice: bool) -> Any:
        """Emits a call of the model, and returns its result's form. `twice` looks for state instead."""
        owner = getattr(model, "__self__", None)
        with self._running():
            session = self.torch if tree.is_torch(owner) else None  # for a method, such as `model.encode_image`
            if session or tree.is_module(model):
                self._adopt(owner if session else model, "")
            inputs = {spec.name: self.add_input(spec) for spec in arguments.inputs}
            inputs = {name: convert(x, self.dtype) if x.is_floating_point() else x for name, x in inputs.items()}

            def once() -> Any:
                args, kwargs = arguments.filled(model, {name: x.clone() for name, x in inputs.items()})
                result = session.call(owner, args, kwargs, model) if session else model(*args, **kwargs)
                return self.torch.unwrapped(result) if self.torch else result

            form = mark(self, once(), output_dtype)
            self.keeps_inputs = bool(self.torch and self.torch.forbid_kept())
            if twice:
                once()
        return form


def record(
    model: Any,
    arguments: Arguments,
    precisions: Precisions,
    output_dtype: OutputTypes,
    ranges: Mapping[str, float] = {},
) -> Trace:
    """The layers that a module, ours or torch's, or a function of tensors emits."""
    if isinstance(model, type) or not callable(model):
        kind = "a class; create the model first" if isinstance(model, type) else f"a {type(model).__name__}"
        kind += "; for an ONNX file, call td.from_onnx" * is_source(model)
        raise ArgumentError(f"trace takes a Module, trtdsl's or torch's, or a function of tensors, but got {kind}")

    def once(guesses: Guesses) -> Trace:
        graph = _Recorder(precisions, guesses, ranges)
        form = graph.run(model, arguments, output_dtype, twice=False)
        graph.widening = graph.torch = None  # passes choose their own types
        if graph.keeps_inputs:  # only a second call shows whether they are state, or were put aside for the user
            try:
                _Recorder(precisions, guesses, ranges).run(model, arguments, output_dtype, twice=True)
            except Error as error:
                if isinstance(error, StateError):
                    raise
        if not graph.raw.num_outputs:
            raise TraceError("the model returned no tensor; does forward end in a return statement?")
        check_named(graph, output_dtype)
        precisions.check_matched(call.path for call in graph.calls)
        name = getattr(model, "__name__", type(model).__name__)
        return Trace(graph, form, precisions.precision, name, precisions.names, graph.calls, graph.weight_names)

    try:
        return settled(once)
    except Error as error:
        raise error.shortened() from error.__cause__
