"""Matrix products."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import trt
from ..core import dtypes
from ..core.dtypes import DType
from ..errors import ShapeError
from ..graph import Operation, Tensor
from .base import as_operand, constant, differ, network_of
from .casts import cast, narrowed, raw_as, result_type, to_compute
from .elementwise import scalar_as
from .reductions import sum
from .shapes import reshape, unsqueeze, with_rank


@dataclass(eq=False)
class Linear(Operation):
    """A linear layer's product with its constant weight. The bias is added afterwards."""

    weight: np.ndarray


def product_type(operands: list[Tensor]) -> DType:
    """The network's precision if an operand has it, as under `torch.autocast`, and else the promoted type."""
    own = (x.dtype for x in operands if not x.is_constant and x.dtype == x.network.dtype)
    return next(own, None) or result_type(operands)


def product(a: Tensor, b: Tensor, transposed: bool = False) -> Tensor:
    """`a @ b`, or `a @ b.mT`, for operands of two axes or more."""
    rank = max(a.ndim, b.ndim)
    network = network_of(a, b)
    if network is None:
        right = b.value.array.swapaxes(-1, -2) if transposed else b.value.array
        return cast(constant(a.value.array @ right, a, b), result_type([a, b]))
    dtype = product_type([a, b])
    if not dtypes.is_float(dtype):  # TensorRT multiplies only matrices of floats, which would round
        return cast(sum(unsqueeze(a, -1) * unsqueeze(b.mT if transposed else b, -3), -2), dtype)
    left, right = (raw_as(network, with_rank(x, rank), dtype) for x in (a, b))
    op = trt.MatrixOperation
    return network.emit("matrix_multiply", left, op.NONE, right, op.TRANSPOSE if transposed else op.NONE)


def matmul(input: Any, other: Any) -> Tensor:
    """The matrix product, with the leading axes broadcast. It is never quantized."""
    x, y = as_operand(input), as_operand(other)
    a, b = unsqueeze(x, 0) if x.ndim == 1 else x, unsqueeze(y, 1) if y.ndim == 1 else y
    batches = zip(a.shape[-3::-1], b.shape[-3::-1])
    clash = any(differ(m, n) and 1 not in (m, n) for m, n in batches)
    if not x.ndim or not y.ndim or differ(a.shape[-1], b.shape[-2]) or clash:
        raise ShapeError(f"matmul can't multiply the shapes {x.shape} and {y.shape}")
    result = product(a, b)
    if x.ndim > 1 and y.ndim > 1:
        return result
    shape = result.shape
    return reshape(result, [*shape[:-2], *shape[-2:-1][: x.ndim - 1], *shape[-1:][: y.ndim - 1]])


def _ranked(name: str, rank: int, a: Tensor, b: Tensor) -> Tensor:
    if a.ndim != rank or b.ndim != rank:
        raise ShapeError(f"{name} takes tensors of {rank} axes, but got the shapes {a.shape} and {b.shape}")
    return matmul(a, b)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The sum of the products of two vectors' elements."""
    return _ranked("dot", 1, input, tensor)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return _ranked("mm", 2, input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two batches of matrices."""
    return _ranked("bmm", 3, input, mat2)


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`."""
    return baddbmm(input, mat1, mat2, beta=beta, alpha=alpha)


def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2)`."""
    result = matmul(batch1, batch2)
    alpha, beta = (scalar_as(result_type([input, result]), factor) for factor in (alpha, beta))
    return (result if alpha == 1 else result * alpha).add(input, alpha=beta) if beta else result * alpha


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of the products of two vectors' elements."""
    return unsqueeze(input, 1) * vec2


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`. It runs in the network's precision, as under `torch.autocast`."""
    x, weight = as_operand(input), as_operand(weight)
    if weight.ndim != 2:
        raise ShapeError(f"linear takes a weight of 2 axes, but got the shape {weight.shape}")
    if not x.ndim or differ(x.shape[-1], weight.shape[1]):
        raise ShapeError(f"linear takes {weight.shape[-1]} input features, but got a tensor of shape {x.shape}")
    if x.ndim == 1:
        return reshape(linear(unsqueeze(x, 0), weight, bias), -1)
    whole = not x.is_floating_point() and not weight.is_floating_point()
    if not x.is_constant and not whole:
        x = to_compute(x, "linear")
    if x.is_constant or not weight.is_constant or whole:
        result = product(x, weight, transposed=True)
    else:
        result = product(x, constant(narrowed(weight.value.array, x.dtype), weight), transposed=True)
        x.network.operations.append(Linear([x.value], result.value, weight.value.array))
    return result if bias is None else result + bias
