"""RNN, LSTM and GRU on TensorRT loops, and their cells."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..core.expr import sym_max
from ..errors import ArgumentError, ShapeError
from ..graph import SymInt, Tensor
from ..ops.activations import relu, sigmoid, tanh
from ..ops.base import as_operand, choice, differ, same
from ..ops.creation import zeros
from ..ops.linalg import linear, product
from ..ops.loops import scan
from ..ops.padding import pad
from ..ops.public import checked
from ..ops.shapes import cat, stack
from .arguments import constructor
from .module import Module
from .parameter import weight


def _over_time(
    step: Callable[..., Sequence[Tensor]], x: Tensor, states: Sequence[Tensor], reverse: bool
) -> tuple[Tensor, list[Tensor]]:
    """`scan`. A batch of one runs as two: with one row, TensorRT-RTX takes minutes to build a GRU of 5 steps."""
    rows = x.shape[1]
    if same(rows, 1):
        x, states = x.expand(-1, 2, -1), [state.expand(2, -1) for state in states]
    elif isinstance(rows, SymInt) and any(size == 1 for _, size in rows.network.probe(rows.now)):
        x, *states = (pad(each, (0, 0, 0, sym_max(2 - rows, 0))) for each in (x, *states))
    else:
        return scan(step, x, states, reverse)
    output, finals = scan(step, x, states, reverse)
    return output.narrow(1, 0, rows), [final.narrow(0, 0, rows) for final in finals]


class _Recurrent(Module):
    """What layers and cells share. A suffix such as "_l0_reverse" picks one set of weights."""

    _gates: int
    _states = 1
    proj_size = 0
    hidden_size: int
    bias: bool

    def _create(self, suffix: str, input_size: int) -> None:
        rows = self._gates * self.hidden_size
        shapes = {"weight_ih": (rows, input_size), "weight_hh": (rows, self.proj_size or self.hidden_size)}
        biases = {"bias_ih": (rows,), "bias_hh": (rows,)} if self.bias else {}
        projection = {"weight_hr": (self.proj_size, self.hidden_size)} if self.proj_size else {}
        for name, shape in {**shapes, **biases, **projection}.items():
            setattr(self, name + suffix, weight(*shape))

    def _from_input(self, suffix: str, x: Tensor) -> Tensor:
        return linear(x, getattr(self, f"weight_ih{suffix}"), getattr(self, f"bias_ih{suffix}", None))

    def _step(self, suffix: str, x: Tensor, *states: Tensor) -> list[Tensor]:
        h = product(states[0], getattr(self, f"weight_hh{suffix}"), transposed=True)
        new = self._combine(x, h + getattr(self, f"bias_hh{suffix}") if self.bias else h, *states)
        if self.proj_size:
            new[0] = product(new[0], getattr(self, f"weight_hr{suffix}"), transposed=True)
        return new

    def _combine(self, x: Tensor, h: Tensor, *states: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def _initial(self, hx: Any, leading: Sequence[Any], batch_axis: int | None) -> list[Tensor]:
        """The first states, shaped `leading` and a width. `batch_axis` is added to an unbatched input's."""
        widths = [self.proj_size or self.hidden_size, self.hidden_size][: self._states]
        if hx is None:
            return [zeros(*leading, width) for width in widths]
        given = [as_operand(state) for state in (hx if isinstance(hx, tuple | list) else [hx])]
        states = given if batch_axis is None else [state.unsqueeze(batch_axis) for state in given]
        wanted = [(*leading, width) for width in widths]
        misfits = (s.ndim != len(shape) or any(map(differ, s.shape, shape)) for s, shape in zip(states, wanted))
        if len(states) != len(wanted) or any(misfits):
            raise ShapeError(f"the initial state must have the shapes {wanted}, but got {[s.shape for s in given]}")
        return states


class _Plain:
    _gates = 1
    nonlinearity: str

    def _combine(self, x: Tensor, h: Tensor, *states: Tensor) -> list[Tensor]:
        return [tanh(x + h) if self.nonlinearity == "tanh" else relu(x + h)]


class _LongShort:
    _gates, _states = 4, 2

    def _combine(self, x: Tensor, h: Tensor, *states: Tensor) -> list[Tensor]:
        enter, forget, candidate, leave = (x + h).chunk(4, -1)
        cell = sigmoid(forget) * states[1] + sigmoid(enter) * tanh(candidate)
        return [sigmoid(leave) * tanh(cell), cell]


class _Gated:
    _gates = 3

    def _combine(self, x: Tensor, h: Tensor, *states: Tensor) -> list[Tensor]:
        (xr, xz, xn), (hr, hz, hn) = x.chunk(3, -1), h.chunk(3, -1)
        candidate = tanh(xn + sigmoid(xr + hr) * hn)
        return [candidate + sigmoid(xz + hz) * (states[0] - candidate)]


class _Layers(_Recurrent):
    @constructor("dtype")
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if num_layers < 1:
            raise ArgumentError(f"{type(self).__name__}'s num_layers must be at least 1, but got {num_layers}")
        if self._states == 1:
            choice("proj_size", proj_size, (0,))
        self.input_size, self.hidden_size, self.num_layers, self.bias = input_size, hidden_size, num_layers, bias
        self.batch_first, self.dropout, self.bidirectional, self.proj_size = (
            batch_first,
            dropout,
            bidirectional,
            proj_size,
        )
        for layer in range(num_layers):
            for suffix in self._suffixes(layer):
                self._create(suffix, (proj_size or hidden_size) * (1 + bidirectional) if layer else input_size)

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def flatten_parameters(self) -> None:
        """Does nothing: TensorRT lays out the weights."""

    @checked
    def forward(self, input: Tensor, hx: Any = None) -> tuple[Tensor, Any]:
        """The last layer's result at each step, and the final states. `hx` holds the first ones, or they are 0."""
        if input.ndim not in (2, 3) or differ(input.shape[-1], self.input_size):
            raise ShapeError(f"takes a sequence of {self.input_size} features, but got a tensor of shape {input.shape}")
        batched = input.ndim == 3
        x = input.unsqueeze(1) if not batched else input.transpose(0, 1) if self.batch_first else input
        initial = self._initial(hx, (self.num_layers * (1 + self.bidirectional), x.shape[1]), None if batched else 1)
        finals: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            outputs = []
            for suffix in self._suffixes(layer):
                step = functools.partial(self._step, suffix)
                states = [state[len(finals)] for state in initial]
                output, final = _over_time(step, self._from_input(suffix, x), states, suffix.endswith("reverse"))
                outputs.append(output)
                finals.append(final)
            x = cat(outputs, -1)
        last = [stack(states) if batched else cat(states) for states in zip(*finals)]
        x = x.squeeze(1) if not batched else x.transpose(0, 1) if self.batch_first else x
        return x, tuple(last) if self._states == 2 else last[0]


class _Cell(_Recurrent):
    @constructor("dtype")
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._create("", input_size)

    @checked
    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The next state, from one step's input and the last state `hx`, which is 0 if left out."""
        batched = input.ndim == 2
        x = self._from_input("", input if batched else input.unsqueeze(0))
        states = self._step("", x, *self._initial(hx, x.shape[:1], None if batched else 0))
        states = states if batched else [state[0] for state in states]
        return tuple(states) if self._states == 2 else states[0]


class RNN(_Plain, _Layers):
    """Elman recurrent layers over a sequence, with tanh or ReLU."""

    @constructor("dtype")
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        choice("nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)
        self.nonlinearity = nonlinearity


class LSTM(_LongShort, _Layers):
    """Long short-term memory layers over a sequence. The state is a pair (h, c)."""


class GRU(_Gated, _Layers):
    """Layers of gated recurrent units over a sequence."""


class LSTMCell(_LongShort, _Cell):
    """One step of an `LSTM`. The state is a pair (h, c)."""


class GRUCell(_Gated, _Cell):
    """One step of a `GRU`."""


class RNNCell(_Plain, _Cell):
    """One step of an `RNN`."""

    @constructor("dtype")
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        choice("nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(input_size, hidden_size, bias)
        self.nonlinearity = nonlinearity
