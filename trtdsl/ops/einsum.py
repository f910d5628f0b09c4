"""`einsum`, as transposes and matrix products."""

import math
import re
import string
from typing import Any

from ..errors import ArgumentError, ShapeError
from ..graph import Tensor
from .base import as_operand, differ
from .casts import cast
from .linalg import product, product_type
from .shapes import reshape


def einsum(equation: str, *operands: Any) -> Tensor:
    """Sums of products over the axes that `equation` names, as in "bij,bjk->bik"."""
    if not isinstance(equation, str) or not operands:
        raise ArgumentError("einsum takes an equation as a string, and then at least one tensor")
    tensors = [as_operand(x) for x in (operands[0] if isinstance(operands[0], list | tuple) else operands)]
    terms, output = _explicit(equation, tensors)
    dtype = product_type(tensors)
    result, term = _diagonal(tensors[0], terms[0])
    for index in range(1, len(tensors)):
        x, other = _diagonal(tensors[index], terms[index])
        needed = output + "".join(terms[index + 1 :])
        result, term = _contract(cast(result, dtype), term, cast(x, dtype), other, needed)
    result, term = _summed(result, term, output)
    return Tensor(result.permute([term.index(letter) for letter in output]).value)


def _explicit(equation: str, tensors: list[Tensor]) -> tuple[list[str], str]:
    """The terms and the output, with letters for any ellipsis."""
    text = equation.replace(" ", "")
    left, arrow, output = text.partition("->")
    terms = left.split(",")
    if len(terms) != len(tensors) or not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in [*terms, output]):
        raise ArgumentError(f"{equation!r} is no einsum equation for {len(tensors)} operands")
    spare = "".join(letter for letter in string.ascii_letters if letter not in text)
    hidden = [max(x.ndim - len(term) + 3, 0) if "..." in term else 0 for x, term in zip(tensors, terms)]
    dots = spare[: max(hidden)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in set(left) if c.isalpha() and left.count(c) == 1))
    terms = [term.replace("...", dots[len(dots) - count :]) for term, count in zip(terms, hidden)]
    output = output.replace("...", dots)
    sizes = [(letter, size) for x, term in zip(tensors, terms) for letter, size in zip(term, x.shape)]
    clash = any(a == b and differ(m, n) and 1 not in (m, n) for a, m in sizes for b, n in sizes)
    wrong_output = len(set(output)) != len(output) or not set(output) <= set("".join(terms))
    if clash or wrong_output or any(len(term) != x.ndim for x, term in zip(tensors, terms)):
        raise ShapeError(f"einsum {equation!r} doesn't fit the shapes {', '.join(str(x.shape) for x in tensors)}")
    return terms, output


def _diagonal(x: Tensor, term: str) -> tuple[Tensor, str]:
    """Takes the diagonal over each letter that a term repeats."""
    while letter := next((letter for letter in term if term.count(letter) > 1), None):
        first, last = term.index(letter), term.rindex(letter)
        pair = x.movedim((first, last), (-2, -1))
        x = pair.flatten(-2)[..., :: pair.shape[-1] + 1]
        term = term[:first] + term[first + 1 : last] + term[last + 1 :] + letter
    return x, term


def _summed(x: Tensor, term: str, keep: str) -> tuple[Tensor, str]:
    axes = [axis for axis, letter in enumerate(term) if letter not in keep]
    return (x.sum(axes) if axes else x), "".join(letter for letter in term if letter in keep)


def _contract(a: Tensor, left: str, b: Tensor, right: str, needed: str) -> tuple[Tensor, str]:
    """One pair of operands as a batched matmul. TensorRT's own einsum has no ellipsis, diagonal or broadcast."""
    (a, left), (b, right) = _summed(a, left, right + needed), _summed(b, right, left + needed)
    batch = [c for c in left if c in right and c in needed]
    inner = [c for c in left if c in right and c not in needed]
    rows, columns = [c for c in left if c not in right], [c for c in right if c not in left]
    a, b = (
        a.permute([left.index(c) for c in batch + rows + inner]),
        b.permute([right.index(c) for c in batch + inner + columns]),
    )
    count = len(batch)
    row_sizes, column_sizes = a.shape[count : count + len(rows)], b.shape[count + len(inner) :]
    depth = [m if differ(m, 1) else n for m, n in zip(a.shape[count + len(rows) :], b.shape[count:])]
    a, b = a.expand(*a.shape[: count + len(rows)], *depth), b.expand(*b.shape[:count], *depth, *column_sizes)
    size = math.prod(depth)
    result = product(
        reshape(a, [*a.shape[:count], row_sizes.numel(), size]),
        reshape(b, [*b.shape[:count], size, column_sizes.numel()]),
    )
    return reshape(result, [*result.shape[:count], *row_sizes, *column_sizes]), "".join(batch + rows + columns)
