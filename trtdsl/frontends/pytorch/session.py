"""`Session`: one trace's dealings with torch."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ...core import dtypes, nesting
from ...errors import ArgumentError, Error, TraceError, UnsupportedError
from ...graph import Size, SymInt, Tensor
from ...graph.foreign import translator
from ...nn import tree
from ...nn.state import StateError, hold_data
from ...ops.base import as_operand
from ...ops.spectral import Complex
from ..arguments import wrapped
from ..guesses import Guesses
from . import functions
from .adjustments import adjusted
from .attributes import Attributes
from .constants import Constants, is_plain, to_real
from .interception import allow_len, intercepted
from .stand_ins import SizeStandIn, StandIn

_OURS = (StandIn, SizeStandIn, Tensor, SymInt)


def _leaves(value: Any) -> list[Any]:
    return [leaf for _, leaf in nesting.walk(value)]


class Session(torch.overrides.TorchFunctionMode):
    """`graph` is the recorder. The forward of a torch module holds stand-ins, and all other code our own tensors."""

    unseen = torch._C.DisableTorchFunction  # a context for our own looks at torch's tensors

    def __init__(self, graph: Any, guesses: Guesses) -> None:
        super().__init__()
        self._graph, self.guesses = graph, guesses
        self._constants, self._attributes = Constants(graph.weight_names), Attributes()
        self._given: set[int] = set()  # the modules that weren't made during the trace
        self._in_torch = False
        self._entered: list[Any] = []  # torch's Python functions that are running
        self._device: Any = None
        self._failed: tuple[BaseException, str] | None = None  # an exception, and the module that raised it

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = translator.set(None)
        try:
            with intercepted(self), torch.no_grad(), self:
                yield
        except Exception as error:
            if isinstance(error, Error | MemoryError) or self._failed is None or self._failed[0] is not error:
                raise
            failure = TraceError(f"{type(error).__name__}: {error}").with_traceback(error.__traceback__)
            failure.locate(self._failed[1])
            raise failure from None
        finally:
            translator.reset(token)
            self._attributes.restore()

    @property
    def device(self) -> Any:
        """That of the model's weights, so that a tensor made on `x.device` can meet them in torch."""
        return self._device or torch.device("cpu")

    def adopt(self, path: str, module: Any) -> None:
        """Takes note of a torch module before it runs."""
        allow_len(module)
        if not self._in_torch:
            self._given.add(id(module))
        with self.unseen():
            for name, item in self._attributes.keep(path, module):
                if isinstance(item, torch.Tensor) and not isinstance(item, StandIn):
                    self._constants.own(name, item)
                    self._device = self._device or (item.device if isinstance(item, torch.nn.Parameter) else None)

    # Between the two kinds of tensor

    def _is_ours(self, leaf: Any) -> bool:
        return isinstance(leaf, _OURS) or (isinstance(leaf, torch.Tensor) and self._constants.is_written(leaf))

    def _ours(self, leaf: Any) -> Any:
        if isinstance(leaf, StandIn):
            if leaf.refusal:
                raise leaf.refusal
            return leaf.tensor
        if isinstance(leaf, SizeStandIn):
            return leaf.size
        return self._constants.convert(leaf) if isinstance(leaf, torch.Tensor) else leaf

    def unwrapped(self, value: Any) -> Any:
        """A structure with our tensors and sizes in place of torch's."""
        with self.unseen():
            return nesting.mapped(self._ours, value)

    def wrapped(self, value: Any, known: dict[int, Any] | None = None) -> Any:
        """A structure as a torch module should see it. What is given twice, or is `known`, keeps its identity."""
        known = {} if known is None else known
        translator.set(self.translate)

        def wrap(leaf: Any) -> Any:
            if isinstance(leaf, Tensor | Complex | SymInt) and id(leaf) not in known:
                known[id(leaf)] = SizeStandIn(leaf) if isinstance(leaf, SymInt) else StandIn(leaf)
            return getattr(torch, leaf.name) if isinstance(leaf, np.dtype) else known.get(id(leaf), leaf)

        with self.unseen():
            if isinstance(value, Size):
                return (torch.Size if all(isinstance(size, int) for size in value) else Size)(map(wrap, value))
            return nesting.mapped(wrap, value)

    def peek(self, leaf: Any) -> Any:
        """The tensor of ours that something is or stands for, to take note of. Otherwise the thing itself."""
        if isinstance(leaf, StandIn):
            return leaf.tensor
        with self.unseen():
            return self._constants.convert(leaf) if isinstance(leaf, torch.Tensor) and is_plain(leaf) else leaf

    def carried(self, leaf: Any, change: Callable[[Any], Any]) -> Any:
        """A leaf after a function of our tensors, which is still a stand-in if it was one."""
        if not isinstance(leaf, StandIn) or leaf.refusal:
            return change(leaf)
        return self.wrapped(change(leaf.tensor), {id(leaf.tensor): leaf})

    @contextlib.contextmanager
    def _side(self, in_torch: bool) -> Iterator[None]:
        outer, self._in_torch = self._in_torch, in_torch
        try:
            yield
        finally:
            self._in_torch = outer

    def translate(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], wrap: bool = False) -> Any:
        """Calls a function of ours with what torch code holds."""
        known: dict[int, Any] = {}

        def ours(leaf: Any) -> Any:
            if (found := self._ours(leaf)) is not leaf:
                known[id(found)] = leaf
            return found

        with self.unseen():
            args, kwargs = nesting.mapped(ours, (args, kwargs))
        with self._side(False):
            result = function(*args, **kwargs)
        return self.wrapped(result, known) if wrap or self._in_torch else result

    # Calls of functions

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name, target = functions.name_of(function), functions.written(function, args, kwargs)
        if self._in_torch and functions.is_random(name, kwargs):
            return self._noise(function, kwargs, target)
        with self.unseen():
            if name in ("to", "type_as") and len(args) == 2 and not self._is_ours(args[0]) and self._is_ours(args[1]):
                function, args = torch.Tensor.to, (args[0], self.device, self.wrapped(self._ours(args[1]).dtype))
            is_real = isinstance(target, torch.Tensor) and not isinstance(target, StandIn)
            writes_the_model = is_real and self._constants.is_owned(target)  # so our copy takes the write
            is_traced = writes_the_model or any(map(self._is_ours, _leaves((args, kwargs))))
        if not is_traced:
            result = functions.in_torch(function, args, kwargs)
            if is_real and (storage := self._constants.storage(target)):
                storage.refresh()
            return result
        if name in functions.PLACEMENT:
            return functions.PLACEMENT[name](self.device)
        if ours := functions.find(function):
            return self.translate(ours, args, kwargs, wrap=any(isinstance(x, StandIn) for x in args[:1]))
        return self._without_a_namesake(function, args, kwargs, writes=target is not None)

    def _without_a_namesake(self, function: Any, args: Any, kwargs: dict[str, Any], writes: bool) -> Any:
        """torch computes it if it gets only constants. Otherwise its Python source is traced, if it has any."""
        ours = self.unwrapped((args, kwargs))
        operands = [x for x in _leaves(ours) if isinstance(x, Tensor | Complex | SymInt)]
        if not writes and all(isinstance(x, Tensor) and x.is_constant for x in operands):
            real = nesting.mapped(lambda x: to_real(x, self.device) if isinstance(x, Tensor) else x, ours)
            return functions.in_torch(function, *real)
        if function not in self._entered and (body := functions.body(function)):
            self._entered.append(function)  # some ask in another way, and so come straight back
            try:
                with self:
                    return self._across(body, args, kwargs)
            finally:
                self._entered.pop()
        raise UnsupportedError(
            f"{functions.full_name(function)} can't be traced; docs/operations.md lists what can, "
            "and a td.CustomNode can take the place of anything else"
        )

    def _noise(self, function: Any, kwargs: dict[str, Any], target: Any) -> StandIn:
        """Some models draw a number for layer drop even in eval mode, so only its use is refused."""
        advice = "pass the noise as an input"
        if "training" in kwargs:
            advice = "it is in training mode, so call model.eval(), and pass it training=self.training"
        error = UnsupportedError(
            f"{functions.full_name(function)} draws random numbers, which a network can't; {advice}"
        )
        error.locate(self._graph.scope.label)
        if target is not None:
            raise error
        noise = self.wrapped(as_operand(np.zeros((), dtypes.float32)))
        noise.refusal = error
        return noise

    # Calls of modules

    def _across(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs torch's kind of code, from either kind."""
        if self._in_torch:
            return function(*args, **kwargs)
        args, kwargs = self.wrapped((args, kwargs))
        with self._side(True):
            result = function(*args, **kwargs)
        return self.unwrapped(result)

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], method: Any = None) -> Any:
        """Runs a torch module with its hooks, or another of its methods."""
        with self.unseen():
            is_traced = self._in_torch or any(map(self._is_ours, _leaves((args, kwargs))))
        if not is_traced or tree.own_layer(module) is not module:
            return module._call_impl(*args, **kwargs)
        self._graph.path_of(module)

        def forward(*args: Any, **kwargs: Any) -> Any:
            try:
                self._check(module)
                return self._across(method or wrapped(module) or module._call_impl, *adjusted(module, args, kwargs))
            except Exception as error:
                if self._failed is None or self._failed[0] is not error:
                    self._failed = error, self._graph.scope.label
                raise

        return self._graph.call(module, args, kwargs, forward)

    def _check(self, module: Any) -> None:
        if isinstance(module, torch.jit.ScriptModule):
            raise UnsupportedError("a TorchScript module can't be traced; use the Python module that it came from")
        is_function = type(module).__module__.startswith("torch.") and not (module._modules or tree.state(module))
        if module.training and id(module) in self._given and not is_function and wrapped(module) is None:
            raise ArgumentError("this module is in training mode, but a network only infers; call model.eval() first")

    # State

    def forbid_kept(self) -> bool:
        """Whether the model now holds values from its inputs. Any use of them then raises."""
        with self.unseen():
            held = [(name, x) for name, x in self._attributes.now() if isinstance(x, torch.Tensor) and self._is_ours(x)]
            held = [(name, x) for name, x in held if isinstance(self.peek(x), Tensor) and not self.peek(x).is_constant]
            kept = list(itertools.compress(held, hold_data([self.peek(x) for _, x in held])))
            for name, x in kept:
                holder: Any = x if isinstance(x, StandIn) else self._constants.storage(x)
                holder.refusal = StateError(
                    f"an engine keeps no state, so {name} can't carry an input's values to the next call; "
                    "take the state as an input, and return its new value as an output"
                )
        return bool(kept)
