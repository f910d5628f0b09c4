"""Faults in what RTX fuses to a convolution or a matrix product."""

import itertools
from collections.abc import Iterator

from ...backend.layers import FLOATS, VIEWS
from ...graph import Node, View
from .kinds import POINTWISE, PRODUCTS, WINDOWS, after, at_each_size, is_bound, readers

_EPILOGUES = {"RELU", "GELU_ERF", "GELU_TANH"}  # the activations that a matrix product takes in


def faults(view: View) -> set[Node]:
    """The nodes whose results must be negated twice."""
    joined = after(view, WINDOWS, POINTWISE | VIEWS | {"CONCATENATION"})  # a convolution may write straight into these
    return {
        *_double_casts(view),
        *_spatial_concatenations(view, joined),
        *_spatial_pads(view, joined),
        *_scaled_activations(view),
        *_clips_before_activations(view),
        *at_each_size(view, lambda view: [*_single_heads(view), *_offsets_by_sample(view)]),
        *_rival_activations(view),
    }


def _double_casts(view: View) -> Iterator[Node]:
    """A product's epilogue that ends in two casts writes half of its result.

    The second cast may be RTX's own, which widens the input of many layers, so it can't be looked for.
    """
    for node in after(view, PRODUCTS, POINTWISE | VIEWS):
        if _narrows(node):
            if any(reader.kind not in PRODUCTS | {"QUANTIZE", "CUSTOM"} for reader in readers(view, node)):
                yield node
        elif node.kind == "CAST" and any(map(_leaves_floats, readers(view, node))):
            yield node


def _leaves_floats(node: Node) -> bool:
    """A widening cast merges with a second one, unless that is to integers or bools."""
    return node.kind == "CAST" and node.outputs[0].dtype.name not in FLOATS


def _narrows(node: Node) -> bool:
    """Whether the last thing that it does is a cast that loses bits."""
    old, new = node.inputs[0].dtype.name, node.outputs[0].dtype.name
    if node.kind == "CAST":
        return new not in (old, "FLOAT")
    # RTX computes these in fp32.
    in_fp32 = node.kind in ("UNARY", "ELEMENTWISE") and node.layer.op.name in ("ERF", "POW", "FLOOR_DIV")
    return in_fp32 and new in ("HALF", "BF16")


def _spatial_concatenations(view: View, fused: set[Node]) -> Iterator[Node]:
    """A convolution that writes straight into a concatenation along a spatial axis ignores the gaps between rows."""
    views = [node.outputs[0] for node in fused if node.kind in VIEWS]
    moved = view.downstream(views, lambda node: node not in fused)  # any axis of theirs may be a spatial one
    return (node for node in fused if node.kind == "CONCATENATION" and (node.layer.axis > 1 or node in moved))


def _spatial_pads(view: View, fused: set[Node]) -> Iterator[Node]:
    """Padding is such a concatenation too, unless a convolution takes it in as its own, or slices do."""
    for node in filter(_pads, view.live):
        maker = view.makers.get(node.inputs[0])
        if maker and (maker in fused or maker.kind in WINDOWS):
            following = view.live_readers(node.outputs[0])
            is_zeros = node.kind == "PADDING" or (node.layer.mode.name == "FILL" and len(node.inputs) < 5)
            is_own = is_zeros and [reader.kind for reader in following] == ["CONVOLUTION"]
            is_sliced = len(following) > 1 and all(reader.kind == "SLICE" and not _pads(reader) for reader in following)
            if node.outputs[0].is_network_output or not (is_own or is_sliced):
                yield node


def _pads(node: Node) -> bool:
    return node.kind == "PADDING" or (node.kind == "SLICE" and node.layer.mode.name in ("FILL", "CLAMP"))


def _single_heads(view: View) -> Iterator[Node]:
    """The builder crashes on a product with an addition behind a transposition that only moves axes of size 1."""
    for node in (node for node in view.live if node.kind == "SHUFFLE"):
        maker = view.makers.get(node.inputs[0])
        if maker and maker.kind in ("MATRIX_MULTIPLY", "CONVOLUTION"):
            shape = tuple(node.inputs[0].shape)
            order = [node.layer.first_transpose[axis] for axis in range(len(shape))]
            large = [axis for axis in order if shape[axis] != 1]
            if order != sorted(order) and large == sorted(large):
                yield from (maker for reader in readers(view, node) if reader.kind in POINTWISE - {"CAST"})


def _scaled_activations(view: View) -> Iterator[Node]:
    """A linear layer whose ReLU or GELU is then multiplied loses its bias, or with dynamic rows can't load.

    The product may be RTX's own, as in a hard sigmoid, so it can't be looked for.
    """
    for node in after(view, {"MATRIX_MULTIPLY"}, VIEWS | {"ELEMENTWISE", "ACTIVATION"}):
        if node.kind == "ACTIVATION" and node.layer.type.name in _EPILOGUES:
            shape, following = tuple(node.outputs[0].shape), {reader.kind for reader in readers(view, node)}
            if following & POINTWISE or (following - PRODUCTS and len(shape) > 2 and -1 in shape):
                yield view.makers[node.inputs[0]]


def _clips_before_activations(view: View) -> Iterator[Node]:
    """A convolution takes in both a clip from 0 and the activation after it, and then can't be built or loaded."""
    for node in after(view, WINDOWS, POINTWISE):
        if is_bound(node) or (node.kind == "ACTIVATION" and node.layer.type.name == "CLIP"):
            following = {reader.layer.type.name for reader in readers(view, node) if reader.kind == "ACTIVATION"}
            if following & {"SIGMOID", "TANH", "GELU_TANH"}:
                yield node


def _offsets_by_sample(view: View) -> Iterator[Node]:
    """One number for each sample, added to a convolution's result, is read as if it were a whole residual."""
    fused = after(view, WINDOWS, POINTWISE | VIEWS)
    for node in fused:
        if node.kind == "ELEMENTWISE" and node.layer.op.name in ("SUM", "SUB"):
            for result, offsets in itertools.permutations(node.inputs):
                maker, shape = view.makers.get(result), tuple(offsets.shape)
                if maker and (maker in fused or maker.kind in WINDOWS) and set(shape[1:]) == {1} and shape[0] != 1:
                    yield maker


def _rival_activations(view: View) -> Iterator[Node]:
    """The builder fails where two activations that a product could take in read one reshape, which may be RTX's own."""
    for node in view.live:
        following = view.live_readers(node.outputs[0]) if node.outputs else []
        if len({reader.layer.type.name for reader in following if reader.kind == "ACTIVATION"} & _EPILOGUES) > 1:
            yield node
