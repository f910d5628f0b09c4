"""Keeping TensorRT-RTX from fusions that it gets wrong. docs/tested.md describes the faults.

Each is avoided by negating a tensor twice. That changes no bit and joins a neighbouring kernel, and unlike a product
with 1 or an identity layer, it isn't optimized away.
"""

import functools
from collections.abc import Iterator
from typing import Any

from .. import backend
from ..backend import trt
from ..graph import Node, Tensor, View

_VIEWS = {"SHUFFLE", "SQUEEZE", "UNSQUEEZE", "IDENTITY"}
_POINTWISE = {"ACTIVATION", "CAST", "ELEMENTWISE", "PARAMETRIC_RELU", "SCALE", "SELECT", "UNARY", "DEQUANTIZE"}
_WINDOWS = {"CONVOLUTION", "DECONVOLUTION"}
_PRODUCTS = _WINDOWS | {"MATRIX_MULTIPLY", "EINSUM"}
_FLOATS = {"FLOAT", "HALF", "BF16"}
_SIGNED = _FLOATS | {"INT32", "INT64"}


def apply(view: View) -> None:
    """It may run again after outputs are added."""
    if backend.fuses_soundly():
        return
    found = {*_double_casts(view), *_spatial_concatenations(view), *_single_heads(view)}
    for node in sorted(found, key=lambda node: node.place):
        if node.outputs[0].dtype.name in _SIGNED and not all(map(_is_negation, _readers(view, node))):
            view.replace(node.outputs[0], functools.partial(_negated_twice, view, node.outputs[0]))


def _negated_twice(view: View, raw: Any) -> Tensor:
    return view.graph.emit("unary", view.graph.emit("unary", raw, trt.UnaryOperation.NEG).raw, trt.UnaryOperation.NEG)


def _is_negation(node: Node) -> bool:
    return node.kind == "UNARY" and node.layer.op.name == "NEG"


def _after(view: View, sources: set[str], through: set[str]) -> set[Node]:
    """The live nodes that are computed from one of these kinds of layer, by way of those kinds alone."""
    tensors = [node.outputs[0] for node in view.live if node.kind in sources]
    return view.downstream(tensors, lambda node: node.kind not in through or node not in view.live)


def _readers(view: View, node: Node) -> Iterator[Node]:
    """Those that use its values, looking through views."""
    views = view.downstream(node.outputs, lambda reader: reader.kind not in _VIEWS)
    for maker in (node, *views):
        yield from (n for n in view.readers[maker.outputs[0]] if n in view.live and n.kind not in _VIEWS | {"SHAPE"})


def _double_casts(view: View) -> Iterator[Node]:
    """A product's epilogue that ends in two casts writes half of its result.

    The second cast may be RTX's own, which widens the input of many layers, so it can't be looked for.
    """
    for node in _after(view, _PRODUCTS, _POINTWISE | _VIEWS):
        if _narrows(node):
            if any(reader.kind not in _PRODUCTS | {"QUANTIZE", "CUSTOM"} for reader in _readers(view, node)):
                yield node
        elif node.kind == "CAST" and any(map(_leaves_floats, _readers(view, node))):
            yield node


def _leaves_floats(node: Node) -> bool:
    """A widening cast merges with a second one, unless that is to integers or bools."""
    return node.kind == "CAST" and node.outputs[0].dtype.name not in _FLOATS


def _narrows(node: Node) -> bool:
    """Whether the last thing that it does is a cast that loses bits."""
    before, after = node.inputs[0].dtype.name, node.outputs[0].dtype.name
    if node.kind == "CAST":
        return after not in (before, "FLOAT")
    # RTX computes these in fp32.
    in_fp32 = node.kind in ("UNARY", "ELEMENTWISE") and node.layer.op.name in ("ERF", "POW", "FLOOR_DIV")
    return in_fp32 and after in ("HALF", "BF16")


def _spatial_concatenations(view: View) -> Iterator[Node]:
    """A convolution that writes straight into a concatenation along a spatial axis ignores the gaps between rows."""
    through = _POINTWISE | _VIEWS | {"CONCATENATION"}
    after = _after(view, _WINDOWS, through)
    views = [node.outputs[0] for node in after if node.kind in _VIEWS]
    moved = view.downstream(views, lambda node: node not in after)  # any axis of theirs may be a spatial one
    return (node for node in after if node.kind == "CONCATENATION" and (node.layer.axis > 1 or node in moved))


def _single_heads(view: View) -> Iterator[Node]:
    """The builder crashes on a product with an addition behind a transposition that only moves axes of size 1."""
    for node in (node for node in view.live if node.kind == "SHUFFLE"):
        maker = view.makers.get(node.inputs[0])
        if maker and maker.kind == "MATRIX_MULTIPLY":
            shape = tuple(node.inputs[0].shape)
            order = [node.layer.first_transpose[axis] for axis in range(len(shape))]
            large = [axis for axis in order if shape[axis] != 1]
            if order != sorted(order) and large == sorted(large):
                yield from (maker for reader in _readers(view, node) if reader.kind in _POINTWISE - {"CAST"})
