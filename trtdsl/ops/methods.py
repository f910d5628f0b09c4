"""`Tensor`'s methods and operators, by family.

These classes are its bases for editors and type checkers. At run time they can't be, since every operation imports
`Tensor`, so `attach` copies their members onto it.
"""

# ruff: noqa: I001  (it would give each imported name a line)
import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

from ..core import dtypes
from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from ..graph.foreign import takes_stand_ins
from ..graph.sizes import Sizes
from . import (
    accumulating, activations, bitwise, casts, creation, division, elementwise, gathering, indexing, linalg, reductions,
    scans, shapes, slicing, spectral, unary,
)  # fmt: skip
from .base import Function, differ
from .public import checked


def in_place(function: Function) -> Function:
    @functools.wraps(function)
    def write(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = function(x, *args, **kwargs)
        if result.ndim != x.ndim or any(map(differ, result.shape, x.shape)):
            raise ShapeError(f"a result of shape {result.shape} can't be written into a tensor of shape {x.shape}")
        if dtypes.category(result.dtype) > dtypes.category(x.dtype):
            raise ArgumentError(f"a {result.dtype.name} result can't be written into a tensor of {x.dtype.name}")
        return x.write(indexing.as_written(x, result))

    write.__doc__ = f"Writes the result into this tensor. {function.__doc__}"
    return cast(Function, write)


def reshaping(function: Function) -> Function:
    become = functools.wraps(function)(lambda x, *args, **kwargs: x.become(function(x, *args, **kwargs)))
    become.__doc__ = f"Turns this tensor into the result. {function.__doc__}"
    return cast(Function, become)


def swapped(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    return lambda x, other: function(other, x)


class Arithmetic:
    add = __add__ = elementwise.add
    add_ = __iadd__ = in_place(add)
    sub = __sub__ = elementwise.sub
    sub_ = __isub__ = in_place(sub)
    mul = multiply = __mul__ = elementwise.mul
    mul_ = __imul__ = in_place(mul)
    div = true_divide = __truediv__ = division.div
    div_ = __itruediv__ = in_place(div)
    floor_divide = __floordiv__ = division.floor_divide
    floor_divide_ = __ifloordiv__ = in_place(floor_divide)
    remainder = __mod__ = division.remainder
    remainder_ = __imod__ = in_place(remainder)
    pow = __pow__ = elementwise.pow
    pow_ = __ipow__ = in_place(pow)
    __radd__, __rsub__, __rmul__, __rtruediv__ = swapped(add), swapped(sub), swapped(mul), swapped(div)
    __rfloordiv__, __rmod__, __rpow__ = swapped(floor_divide), swapped(remainder), swapped(pow)
    fmod = division.fmod
    maximum, minimum = elementwise.maximum, elementwise.minimum
    clamp = clip = elementwise.clamp
    clamp_ = clip_ = in_place(clamp)
    clamp_min, clamp_min_ = elementwise.clamp_min, in_place(elementwise.clamp_min)
    clamp_max, clamp_max_ = elementwise.clamp_max, in_place(elementwise.clamp_max)
    lerp, lerp_ = elementwise.lerp, in_place(elementwise.lerp)
    addcmul, addcmul_ = elementwise.addcmul, in_place(elementwise.addcmul)
    matmul = __matmul__ = linalg.matmul
    __rmatmul__ = swapped(matmul)
    mm, bmm, dot, outer = linalg.mm, linalg.bmm, linalg.dot, linalg.outer
    addmm, baddbmm = linalg.addmm, linalg.baddbmm

    def __pos__(self: Any) -> Tensor:
        return self


class Logic:
    eq, ne = elementwise.eq, elementwise.ne
    lt = __lt__ = elementwise.lt
    le = __le__ = elementwise.le
    gt = __gt__ = elementwise.gt
    ge = __ge__ = elementwise.ge
    logical_and, logical_or = elementwise.logical_and, elementwise.logical_or
    logical_xor, logical_not = elementwise.logical_xor, elementwise.logical_not
    bitwise_and = __and__ = bitwise.bitwise_and
    bitwise_and_ = __iand__ = in_place(bitwise_and)
    bitwise_or = __or__ = bitwise.bitwise_or
    bitwise_or_ = __ior__ = in_place(bitwise_or)
    bitwise_xor = __xor__ = bitwise.bitwise_xor
    bitwise_xor_ = __ixor__ = in_place(bitwise_xor)
    __rand__, __ror__, __rxor__ = swapped(bitwise_and), swapped(bitwise_or), swapped(bitwise_xor)
    bitwise_not = __invert__ = bitwise.bitwise_not
    isnan, isinf, isfinite = unary.isnan, unary.isinf, unary.isfinite
    masked_fill, masked_fill_ = elementwise.masked_fill, in_place(elementwise.masked_fill)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None or isinstance(other, str) else elementwise.eq(self, other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None or isinstance(other, str) else elementwise.ne(self, other)

    def where(self: Any, condition: Tensor, other: Any) -> Tensor:
        """This tensor where `condition` is true, and `other` elsewhere."""
        return elementwise.where(condition, self, other)


class Mathematics:
    abs = __abs__ = unary.abs
    neg = __neg__ = unary.neg
    abs_, neg_ = in_place(abs), in_place(neg)
    sign, sign_ = unary.sign, in_place(unary.sign)
    exp, exp_ = unary.exp, in_place(unary.exp)
    log, log_ = unary.log, in_place(unary.log)
    exp2, expm1, log2, log10, log1p = unary.exp2, unary.expm1, unary.log2, unary.log10, unary.log1p
    sqrt, sqrt_ = unary.sqrt, in_place(unary.sqrt)
    rsqrt, rsqrt_ = unary.rsqrt, in_place(unary.rsqrt)
    square, square_ = unary.square, in_place(unary.square)
    reciprocal, reciprocal_ = unary.reciprocal, in_place(unary.reciprocal)
    erf, erf_ = unary.erf, in_place(unary.erf)
    sin, sin_ = unary.sin, in_place(unary.sin)
    cos, cos_ = unary.cos, in_place(unary.cos)
    tan, asin, acos, atan, atan2 = unary.tan, unary.asin, unary.acos, unary.atan, unary.atan2
    sinh, cosh, asinh, acosh, atanh = unary.sinh, unary.cosh, unary.asinh, unary.acosh, unary.atanh
    ceil, ceil_ = unary.ceil, in_place(unary.ceil)
    floor, floor_ = unary.floor, in_place(unary.floor)
    round, round_ = unary.round, in_place(unary.round)
    trunc = unary.trunc
    nan_to_num, nan_to_num_ = unary.nan_to_num, in_place(unary.nan_to_num)
    relu, relu_ = activations.relu, in_place(activations.relu)
    sigmoid, sigmoid_ = activations.sigmoid, in_place(activations.sigmoid)
    tanh, tanh_ = activations.tanh, in_place(activations.tanh)
    softmax, log_softmax = activations.tensor_softmax, activations.tensor_log_softmax
    stft = spectral.stft


class Reductions:
    sum, prod, mean = reductions.sum, reductions.prod, reductions.mean
    var, std, norm, logsumexp = reductions.var, reductions.std, reductions.norm, reductions.logsumexp
    any, all = reductions.any, reductions.all
    max, amax, argmax = reductions.max, reductions.amax, reductions.argmax
    min, amin, argmin = reductions.min, reductions.amin, reductions.argmin
    topk, sort, argsort = reductions.topk, reductions.sort, reductions.argsort
    cumsum, cumprod, diff = reductions.cumsum, scans.cumprod, reductions.diff


class Shapes:
    reshape, reshape_as = shapes.reshape, shapes.reshape_as
    view, view_as = shapes.view, shapes.view_as
    flatten, unflatten = shapes.flatten, shapes.unflatten
    squeeze, squeeze_ = shapes.squeeze, reshaping(shapes.squeeze)
    unsqueeze, unsqueeze_ = shapes.unsqueeze, reshaping(shapes.unsqueeze)
    transpose, transpose_ = shapes.transpose, reshaping(shapes.transpose)
    t, t_ = shapes.t, reshaping(shapes.t)
    permute, swapaxes = shapes.permute, shapes.swapaxes
    movedim = moveaxis = shapes.movedim
    expand = broadcast_to = shapes.expand
    expand_as = shapes.expand_as
    repeat, tile, repeat_interleave = shapes.repeat, shapes.tile, shapes.repeat_interleave

    @property
    def T(self: Any) -> Tensor:
        """A view with the axes in reverse order."""
        return shapes.permute(self, range(self.ndim)[::-1])

    @property
    def mT(self: Any) -> Tensor:
        """A view with the last two axes swapped."""
        return shapes.transpose(self, -1, -2)


class Indexing:
    __getitem__, __setitem__ = indexing.getitem, indexing.setitem
    gather, index_select, take_along_dim = gathering.gather, gathering.index_select, gathering.take_along_dim
    scatter, scatter_ = gathering.scatter, in_place(gathering.scatter)
    scatter_add, scatter_add_ = accumulating.scatter_add, in_place(accumulating.scatter_add)
    index_add, index_add_ = accumulating.index_add, in_place(accumulating.index_add)
    index_copy, index_copy_ = accumulating.index_copy, in_place(accumulating.index_copy)
    select, narrow, unfold, diagonal = slicing.select, slicing.narrow, slicing.unfold, slicing.diagonal
    chunk, tensor_split, unbind = slicing.chunk, slicing.tensor_split, slicing.unbind
    flip, roll = slicing.flip, slicing.roll
    triu, triu_ = creation.triu, in_place(creation.triu)
    tril, tril_ = creation.tril, in_place(creation.tril)

    def split(self: Any, split_size: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
        """Views along `dim`, of one size or of each size in a list. Their number must be static."""
        return slicing.split(self, split_size, dim)


class Filling:
    new_full, new_ones, new_tensor = creation.new_full, creation.new_ones, creation.new_tensor
    new_zeros = new_empty = creation.new_zeros

    def copy_(self: Any, src: Any, non_blocking: bool = False) -> Tensor:
        """Writes `src`, broadcast to this shape, into this tensor."""
        indexing.setitem(self, ..., src)
        return self

    def fill_(self: Any, value: Any) -> Tensor:
        """Sets every element to `value`."""
        return self.copy_(value)

    def zero_(self: Any) -> Tensor:
        """Sets every element to 0."""
        return self.copy_(0)

    def normal_(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        """Marks this tensor as waiting for a checkpoint. Unlike torch, it draws no random numbers."""
        return self.write(creation.randn(self.shape, dtype=self.dtype))

    uniform_ = normal_

    @property
    def data(self: Any) -> Tensor:
        """A view of the whole tensor, as `detach` gives. Assigning to it replaces the tensor's values."""
        return casts.detach(self)

    @data.setter
    def data(self: Any, value: Any) -> None:
        self.write(creation.tensor(value))


class Conversions:
    to, type_as = casts.to, casts.type_as
    clone, detach, contiguous = casts.clone, casts.detach, casts.contiguous

    def cuda(self: Any, device: Any = None, non_blocking: bool = False) -> Tensor:
        """This tensor itself: TensorRT places every tensor."""
        return self

    def cpu(self: Any) -> Tensor:
        """This tensor itself: TensorRT places every tensor."""
        return self

    def requires_grad_(self: Any, requires_grad: bool = True) -> Tensor:
        """This tensor itself: there are no gradients."""
        return self

    def type(self: Any, dtype: Any, non_blocking: bool = False) -> Tensor:
        """This tensor in another type. Unlike torch, it needs `dtype`, and takes no tensor class."""
        return casts.to(self, dtype=dtype)

    def half(self: Any, *, memory_format: Any = None) -> Tensor:
        """This tensor as float16."""
        return casts.to_narrow(self, dtypes.float16)

    def bfloat16(self: Any, *, memory_format: Any = None) -> Tensor:
        """This tensor as bfloat16."""
        return casts.to_narrow(self, dtypes.bfloat16)

    def long(self: Any, *, memory_format: Any = None) -> Tensor:
        """This tensor as int64."""
        return casts.cast(self, dtypes.int64)

    def byte(self: Any, *, memory_format: Any = None) -> Tensor:
        """This tensor as uint8."""
        return casts.cast(self, dtypes.uint8)

    def char(self: Any, *, memory_format: Any = None) -> Tensor:
        """This tensor as int8."""
        return casts.cast(self, dtypes.int8)

    # These come last, since they hide Python's types from any annotation below them.
    def float(self: Any, *, memory_format: Any = None) -> Tensor:
        """This tensor as float32. Convolutions and linear layers still run in the network's precision."""
        return casts.cast(self, dtypes.float32)

    def int(self: Any, *, memory_format: Any = None) -> Tensor:
        """This tensor as int32."""
        return casts.cast(self, dtypes.int32)

    def bool(self: Any, *, memory_format: Any = None) -> Tensor:
        """Whether each element is other than 0."""
        return casts.cast(self, dtypes.bool_)


class Methods(Arithmetic, Logic, Mathematics, Reductions, Shapes, Indexing, Filling, Conversions):
    pass


def attach() -> None:
    for family in Methods.__bases__:
        for name, member in vars(family).items():
            if inspect.isfunction(member):
                setattr(Tensor, name, takes_stand_ins(member) if name.startswith("__") else checked(member, name))
            elif isinstance(member, property):
                setattr(Tensor, name, member)
