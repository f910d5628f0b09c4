"""Finding the fusions in a network. A rule returns the fusion for a layer of its kind, or raises Lost."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..graph import Node, View
from ..ops.conv_layer import Geometry
from ..passes.reading import convolution, is_16_bit, operations
from . import merging, norms
from .attention_layers import Attentions
from .buffers import CHUNK, Buffer, like
from .claims import Claims
from .constants import constant_of
from .formulas import Chain, Formula
from .fusion import POINT, Fusion
from .indexing import Lost, require
from .norms import Norm
from .products import Product
from .shapes import Shapes
from .windows import Mean, Window

_CHANNELS_LAST = (0, 2, 3, 1)


def find(view: View, shapes: Shapes) -> list[Fusion]:
    """They are in an order that can be run. A layer belongs to one at most, but for a fusion and its `parts`."""
    claims, fusions = Claims(view, shapes), []
    attentions = Attentions(claims)
    for node in claims.places:
        rule = attentions.rule if node in attentions.found else _RULES.get(node.kind)
        if rule and node in claims.free:
            with contextlib.suppress(Lost):
                claims.anchor, claims.absorbed = node, []
                claims.grant(fusion := rule(claims, node))
                fusions.append(fusion)
    near = _near_products(view)
    for buffer in (buffer for fusion in fusions for buffer in (*fusion.inputs, *fusion.outputs)):
        buffer.meets_a_product = buffer.raw in near
    return merging.merged(view, fusions)


def _near_products(view: View) -> set[Any]:
    """The tensors between which and a matrix product lies no layer that is sure to write its result anew."""
    products = [node for node in view.live if node.kind in ("MATRIX_MULTIPLY", "EINSUM", "ATTENTION_OUTPUT")]
    ends = {node for node in view.live if node.kind in ("CONVOLUTION", "DECONVOLUTION", "POOLING", "REDUCE")}
    after = view.downstream([node.outputs[0] for node in products], ends.__contains__)
    before = view.upstream(products, ends)
    return {raw for node in (*products, *after) for raw in node.outputs} | {
        raw for node in before for raw in node.reads
    }


def _convolution(claims: Claims, node: Node) -> Fusion:
    if not (found := convolution(claims.view, node)):
        raise Lost
    raw, (_, weight, bias, geometry) = node.inputs[0], found
    channels, given, made = claims.shapes[raw][1], claims.shapes[raw][2:], claims.shapes[node.outputs[0]][2:]
    require(min(*geometry.before, *geometry.after) >= 0)
    formula = Formula().then("{} + {}", bias.astype(np.float32)) if bias.size else Formula()
    if geometry.groups > 1:
        require(geometry.groups == channels == len(weight) and math.prod(geometry.kernel) <= 121)
        x = claims.reader.operand(raw, _CHANNELS_LAST)
        outputs, formula = claims.ending(_CHANNELS_LAST, formula, x)
        return Window(node, outputs, x, "WEIGHTED", geometry, given, made, formula, weight)
    outputs, formula = claims.ending(_CHANNELS_LAST, formula)
    if channels > 4 or geometry.dilation != (1, 1) or claims.own(raw, _CHANNELS_LAST):
        return Product(
            node, outputs, claims.reader.operand(raw, _CHANNELS_LAST), weight, geometry, given, made, formula
        )
    require(max(geometry.kernel) < 14)  # a patch embedding is faster as TensorRT's matrix product
    picture, prologue = claims.picture(raw, _CHANNELS_LAST)
    return Product(node, outputs, picture, weight, geometry, given, made, formula, prologue)


def _linear(claims: Claims, node: Node) -> Fusion:
    matrix, (left, right) = constant_of(claims.view, node.inputs[1]), operations(node)
    if matrix is None or left != "NONE" or right == "VECTOR" or math.prod(matrix.shape[:-2]) > 1:
        raise Lost
    shape, weight = claims.shapes[node.inputs[0]], matrix.reshape(matrix.shape[-2:])
    weight = weight if right == "TRANSPOSE" else weight.T
    order, sizes = tuple(range(len(shape))), (1, math.prod(shape[1:-1]))
    x = claims.reader.operand(node.inputs[0], order)
    outputs, formula = claims.ending(order, Formula())
    return Product(node, outputs, x, weight[:, :, None, None], POINT, sizes, sizes, formula)


def _pool(claims: Claims, node: Node) -> Fusion:
    layer, shape, made = node.layer, claims.shapes[node.inputs[0]], claims.shapes[node.outputs[0]]
    require(len(shape) == 4 and len(layer.window_size_nd) == 2 and layer.type.name in ("MAX", "AVERAGE"))
    require(layer.padding_mode.name.startswith("EXPLICIT") and is_16_bit(node.inputs[0]))
    sizes = layer.window_size_nd, layer.stride_nd, layer.pre_padding, layer.post_padding
    window, stride, before, after = map(tuple, sizes)
    x = claims.reader.operand(node.inputs[0], _CHANNELS_LAST)
    if layer.type.name == "AVERAGE" and window == shape[2:] and not any(before + after):
        return Mean(node, [like(Buffer.dense(node.outputs[0], made, _CHANNELS_LAST), x)], x)
    require(math.prod(window) <= 169)
    for size, count, k, s, p, q in zip(shape[2:], made[2:], window, stride, before, after):
        require(0 <= p < k and q >= 0 and (count - 1) * s - p < size)  # each window holds some of the input
    outputs, formula = claims.ending(_CHANNELS_LAST, Formula(), x)
    reduction, geometry = (
        "LARGEST" if layer.type.name == "MAX" else "AVERAGE",
        Geometry(window, stride, (1, 1), before, after),
    )
    counts_padding = not layer.average_count_excludes_padding
    return Window(node, outputs, x, reduction, geometry, shape[2:], made[2:], formula, counts_padding=counts_padding)


def _mean(claims: Claims, node: Node) -> Fusion:
    raw, result, rank = node.inputs[0], node.outputs[0], len(claims.shapes[node.inputs[0]])
    kept = [axis for axis in range(rank) if not node.layer.axes >> axis & 1]
    require(node.layer.op.name == "AVG" and len(kept) == 2 and kept[0] == 0)
    before, after = claims.view.makers.get(raw), claims.only_reader(result)
    if before and after and before.kind == after.kind == "CAST":
        raw, result, claims.absorbed = before.inputs[0], after.outputs[0], [after]
    require(raw.dtype == result.dtype)
    order = (0, *(axis for axis in range(rank) if axis not in kept), kept[1])
    x = claims.reader.operand(raw, order)
    output = Buffer.dense(result, claims.shapes[result], order if node.layer.keep_dims else (0, 1))
    return Mean(node, [like(output, x)], x)


def _norm(claims: Claims, node: Node) -> Fusion:
    shape, factors = claims.shapes[node.inputs[0]], [constant_of(claims.view, raw) for raw in node.inputs[1:]]
    axes = [axis for axis in range(len(shape)) if node.layer.axes >> axis & 1]
    require(len(axes) == 1 and axes[0] and node.layer.num_groups == 1)
    order, width = (*(axis for axis in range(len(shape)) if axis != axes[0]), axes[0]), shape[axes[0]]
    vectors = [each for each in factors if each is not None and each.shape[axes[0]] == each.size == width]
    require(len(vectors) == 2 and width % CHUNK == 0 and width <= norms.WIDEST)
    x = claims.reader.operand(node.inputs[0], order, at=np.arange(width))
    affine = Formula().then("{} * {} + {}", *(each.reshape(-1).astype(np.float32) for each in vectors))
    outputs, formula = claims.ending(order, affine)
    return Norm(node, outputs, x, node.layer.epsilon, formula)


def _pointwise(claims: Claims, node: Node) -> Fusion:
    """Only after a kernel is it worth one of its own."""
    shape = claims.shapes[node.outputs[0]]
    require(len(shape) > 1)
    for raw in (raw for raw in node.reads if claims.shapes[raw] == shape and is_16_bit(raw)):
        for order in dict.fromkeys([tuple(range(len(shape))), (0, *range(2, len(shape)), 1)]):
            if x := claims.own(raw, order):
                chain = claims.grown(Chain.start(raw, order), x.positions, raw)
                require(chain.formula.lines)
                output = like(Buffer.dense(chain.result, claims.shapes[chain.result], chain.order), x)
                sizes = 1, math.prod(output.stored[1:-1])
                return Window(node, [output], x, "AVERAGE", POINT, sizes, sizes, chain.formula)
    raise Lost


_RULES: dict[str, Callable[[Claims, Node], Fusion]] = {
    "CONVOLUTION": _convolution,
    "MATRIX_MULTIPLY": _linear,
    "POOLING": _pool,
    "REDUCE": _mean,
    "NORMALIZATION": _norm,
    **dict.fromkeys(("ACTIVATION", "CAST", "ELEMENTWISE", "PARAMETRIC_RELU", "UNARY"), _pointwise),
}
