"""Going back to float32 for the 16-bit tensors that have lost something that matters.

As layers are emitted, those that read such a tensor note how to emit them again in float32. A cast from 16 bits then
takes that form, and so does arithmetic on values that fp16 can't hold. Whichever form nothing reads is dead.

Most products and sums fit fp16, so they have no loss. They keep a spare form for a root or a logarithm, which suggests
that they are a norm's, as `x.var()` and `(x - mean) * (x - mean)` may be.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend import trt
from ..core import dtypes
from ..core.signature import leaves, map_structure
from .tensor import Tensor

if TYPE_CHECKING:
    from .graph import Graph

_MOVES = ("shuffle", "slice", "gather", "gather_v2", "concatenation", "scatter", "select")
_ARITHMETIC = ("elementwise", "unary", "reduce", "softmax")
_FILTERS = ("activation", "pooling_nd", "cumulative")
_ROOTS = ("SQRT", "POW", "RECIP")
_KEEP_SPARE = ("SUM", "SUB", "PROD", "DIV", "MAX", "MIN", "ABS", "NEG", "reduce", *_MOVES, *_FILTERS)


class Loss(enum.IntEnum):
    """What 16 bits take from a tensor. A layer's result has at most the greatest loss among its inputs."""

    NONE = 0
    CONSTANT = 1  # elements of float32 constants, which 16 bits hold exactly
    TABLE = 2  # computed from float32 constants alone, which would stay float32 if the sizes were static
    OFFSET = 3  # a sum with a float32 input or with integers, which may be a mask of -1e9. Only a softmax minds
    DIGITS = 4  # elements of a float32 tensor, which were only moved
    INTEGERS = 5  # the same, for integers
    SQUARE = 6  # it overflows from 256 on
    ROOT = 7  # a root or the inverse of a SCALE, which is about to scale something
    SCALE = 8  # a sum of squares, or a value that an epsilon keeps from 0
    RANGE = 9  # it holds a fill such as -1e9, or indices beside floats


_CONSTANTS = Loss.CONSTANT, Loss.TABLE
_BY_SQUARE = "DIV", Loss.SQUARE


@dataclass
class _Form:
    """How to get a tensor in float32: `emit()`, once the tensors that it `needs` have been widened."""

    emit: Callable[[], Any]
    needs: Sequence[Any] = ()


def _is_narrow(item: Any) -> bool:
    return isinstance(item, trt.ITensor) and item.dtype in (trt.float16, trt.bfloat16)


def _is_float(item: Any) -> bool:
    return isinstance(item, trt.ITensor) and item.dtype in (trt.float32, trt.float16, trt.bfloat16)


class Widening:
    """The losses of a network's ITensors while its model runs, and their float32 forms."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._losses: dict[Any, Loss] = {}
        self._forms: dict[Any, _Form] = {}
        self._wide: dict[Any, Any] = {}
        self._offsets: dict[Any, Any] = {}  # from the float32 cast of an OFFSET back to it

    def note_conversion(self, narrow: Any, source: Any) -> None:
        """For a cast that only the network's precision asks for."""
        if _is_narrow(narrow) and source.dtype == trt.float32:
            self._note(narrow, max(self._losses.get(source, Loss.DIGITS), Loss.TABLE), _Form(lambda: source))

    def note_constant(self, raw: Any, array: np.ndarray, stored: np.ndarray) -> None:
        """For a constant layer that holds `stored` in place of `array`."""
        if not _is_float(raw) or array.itemsize < 4:
            return
        if dtypes.is_float(array.dtype):
            loss = _range_loss(array) if self._graph.dtype != dtypes.bfloat16 else Loss.NONE
            # Comparing a large table would cost more than it could save.
            loss = loss or (Loss.CONSTANT if array.size < 4096 and _holds(stored, array) else Loss.TABLE)
        else:
            loss = Loss.CONSTANT if _holds(stored, array) else Loss.INTEGERS
        self._note(raw, loss, _Form(lambda: self._constant(array)))

    def widened(self, x: Tensor) -> Tensor | None:
        """The float32 form of a 16-bit tensor, if that holds more than a cast of it would."""
        if not _is_narrow(x.raw) or self._losses.get(x.raw, Loss.NONE) in (Loss.NONE, Loss.CONSTANT, Loss.OFFSET):
            return None
        if self._losses[x.raw] == Loss.SQUARE:
            self._losses[self._widen(x.raw)] = Loss.SCALE
        return self._graph.wrap(self._widen(x.raw))

    def emit(self, method: str, args: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
        """The result of a layer, which is computed in float32 if 16 bits would spoil it."""
        graph = self._graph
        if method not in (*_MOVES, *_ARITHMETIC, *_FILTERS, "cast"):
            return graph.wrap(graph.add(method, *args, **options))
        if method == "cast":
            return self._cast(*args)
        if method == "softmax" and args[0] in self._offsets:
            args = (self._widen(self._offsets[args[0]]),)
        inputs = [item for item in leaves([args, options]) if _is_float(item)]
        losses = [self._losses.get(raw, Loss.NONE) for raw in inputs]
        op = next((arg.name for arg in args if isinstance(arg, trt.ElementWiseOperation | trt.UnaryOperation)), method)
        if method in _ARITHMETIC:
            loss, urgent = _computed(op, inputs, losses)
        else:
            loss, urgent = _moved(method, losses) if method in _MOVES else Loss.NONE, False
        if op in ("SQRT", "POW", "LOG") and not urgent and _is_narrow(args[0]) and self._is_spare(args[0]):
            loss, urgent = Loss.NONE, True

        # The narrow layer comes first in any case, so that TensorRT's errors speak of the user's types.
        result = graph.wrap(graph.add(method, *args, **options))
        first, needs = result.raw, [raw for raw in inputs if _is_narrow(raw) or self._is_spare(raw)]

        def widen(item: Any) -> Any:
            return self._wide[item] if any(item is need for need in needs) else item

        def again() -> Any:
            if all(self._wide[raw] is raw for raw in needs):
                return first
            wide = map_structure(widen, (args, options))
            return graph.add(method, *wide[0], **wide[1]).get_output(0)

        if urgent and needs:
            for raw in needs:
                self._widen(raw)
            wide = again()
            result = graph.wrap(graph.add("cast", wide, first.dtype) if _is_narrow(first) else wide)
            self._note(result.raw, loss, _Form(lambda: wide))
        elif loss:
            self._note(first, loss, _Form(again, needs))
        elif _is_float(first) and graph.dtype == dtypes.float16 and self._keeps_spare(op, inputs):
            self._forms[first] = _Form(again, needs)
        return result

    def _is_spare(self, raw: Any) -> bool:
        return raw in self._forms and raw not in self._losses

    def _keeps_spare(self, op: str, inputs: list[Any]) -> bool:
        data = [raw for raw in inputs if self._losses.get(raw) not in _CONSTANTS]
        if op == "reduce" or (op == "PROD" and len(data) == 2 and _is_narrow(data[0])):
            return True
        large = [self._is_spare(raw) or self._losses.get(raw, Loss.NONE) >= Loss.SQUARE for raw in data]
        # A sum with anything else ends it, or a root would take a whole residual stream back to float32.
        return op in _KEEP_SPARE and any(large) and (all(large) or op not in ("SUM", "SUB"))

    def _cast(self, source: Any, dtype: Any) -> Tensor:
        result = self._graph.wrap(self._graph.add("cast", source, dtype))
        if self._is_spare(source) and dtype in (trt.float32, trt.float16):
            self._forms[result.raw] = _Form(lambda: self._wide[source], [source])
        elif _is_narrow(result.raw) and result.dtype == self._graph.dtype:
            if source.dtype in (trt.int32, trt.int64):
                self._note(result.raw, Loss.INTEGERS, _Form(lambda: self._plain_cast(source)))
            elif source.dtype == trt.float32 and self._losses.get(source, Loss.NONE) >= Loss.ROOT:
                self._note(result.raw, self._losses[source], _Form(lambda: source))
        elif dtype == trt.float32 and self._losses.get(source) == Loss.OFFSET:
            self._offsets[result.raw] = source
        return result

    def _note(self, raw: Any, loss: Loss, form: _Form) -> None:
        if loss and _is_float(raw):
            self._losses[raw], self._forms[raw] = loss, form

    def _widen(self, narrow: Any) -> Any:
        pending = [narrow]  # no recursion, since a chain of views can be long
        while pending:
            raw, form = pending[-1], self._forms.get(pending[-1])
            if raw in self._wide:
                pending.pop()
            elif form is None:
                self._wide[raw] = self._plain_cast(raw)
            elif missing := [need for need in form.needs if need not in self._wide]:
                pending += missing
            else:
                self._wide[raw] = form.emit()
                if self._losses.get(raw, Loss.NONE) >= Loss.ROOT:
                    self._losses[self._wide[raw]] = self._losses[raw]
        return self._wide[narrow]

    def _plain_cast(self, raw: Any) -> Any:
        return self._graph.add("cast", raw, trt.float32).get_output(0)

    def _constant(self, array: np.ndarray) -> Any:
        weights = {"weights": array.astype(np.float32, copy=False)}
        return self._graph.add("constant", array.shape, weights=weights).get_output(0)


def _holds(stored: np.ndarray, array: np.ndarray) -> bool:
    return bool((stored.astype(np.float64) == array).all())


def _range_loss(array: np.ndarray) -> Loss:
    if dtypes.overflows_fp16(array):
        return Loss.RANGE
    return Loss.SCALE if dtypes.vanishes_in_fp16(array) else Loss.NONE


def _moved(method: str, losses: list[Loss]) -> Loss:
    loss = max(losses, default=Loss.NONE)
    if loss == Loss.INTEGERS and len(losses) > 1 and method != "slice":
        return Loss.RANGE
    if loss <= Loss.TABLE and Loss.NONE in losses:
        return Loss.DIGITS if loss == Loss.TABLE else Loss.NONE
    return loss


def _computed(op: str, inputs: list[Any], losses: list[Loss]) -> tuple[Loss, bool]:
    """The loss of an operation's result, and whether to compute it in float32 at once."""
    loss, data = max(losses, default=Loss.NONE), [each not in _CONSTANTS for each in losses]
    if loss >= Loss.ROOT or (loss == Loss.SQUARE and op in (*_ROOTS, "LOG")) or (op, *losses[1:]) == _BY_SQUARE:
        divides = op == "DIV" and losses[1] >= Loss.SQUARE and loss < Loss.RANGE
        if op in ("LOG", "EXP", "softmax") or (all(data) and (divides or (op, loss) == ("PROD", Loss.ROOT))):
            return Loss.NONE, True
        return Loss.ROOT if divides or (op in _ROOTS and loss < Loss.RANGE) else loss, True
    if losses and not any(data):
        return Loss.TABLE, True
    squares = op == "POW" or (op == "PROD" and inputs and inputs[0] is inputs[1])
    if (squares and inputs[0].dtype == trt.float16) or (loss == Loss.SQUARE and op not in ("softmax", "reduce")):
        return Loss.SQUARE, False
    if loss in (Loss.OFFSET, Loss.DIGITS, Loss.INTEGERS) and inputs[0].dtype == trt.float16:
        return Loss.OFFSET if op in ("SUM", "SUB") else Loss.NONE, op == "softmax"
    return Loss.NONE, False
