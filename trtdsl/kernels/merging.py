"""Joining two fusions into one, where that spares a trip to memory."""

import dataclasses
import math
import re

import numpy as np

from ..graph import View
from ..ops.conv_layer import Geometry
from .buffers import CHUNK, Buffer, Operand, Run
from .chains import WIDEST, Chained
from .expansions import Expansion
from .formulas import Formula
from .fusion import POINT, Fusion
from .products import Product
from .windows import Window

_DIRECT = ("CONVOLUTION", "MATRIX_MULTIPLY", "ELEMENTWISE")  # layers that read a tensor and don't just move it
_BIAS = "v0 + k[0]"


def merged(view: View, fusions: list[Fusion]) -> list[Fusion]:
    """With those joined that always gain by it. Pairs that may gain stand beside their parts."""
    makers, kept = {fusion.outputs[0]: fusion for fusion in fusions}, list(fusions)

    def private_maker(operand: Operand) -> Fusion | None:
        return makers.get(buffer) if (buffer := _whole(operand)) and _is_private(view, buffer) else None

    for fusion in fusions:
        if isinstance(fusion, Product) and isinstance(fusion.input, Operand):
            if (earlier := private_maker(fusion.input)) and _take_prologue(fusion, earlier):
                kept.remove(earlier)
            operands = fusion.epilogue.operands
            if operands and (earlier := private_maker(operands[0])) and _take_shortcut(fusion, earlier):
                kept.remove(earlier)
    joined: list[Fusion] = []
    for fusion in kept:
        if not _joins_a_sibling(fusion, joined):
            joined.append(fusion)
    return _with_pairs(view, joined)


def _with_pairs(view: View, fusions: list[Fusion]) -> list[Fusion]:
    """A pair stands where its first result is due, or where its last operand is there."""
    products = {each.outputs[0]: each for each in fusions if isinstance(each, Product) and len(each.outputs) == 1}
    pairs: dict[Fusion, list[Fusion]] = {fusion: [] for fusion in fusions}
    for second in fusions:
        if not isinstance(second, Product | Window) or not isinstance(second.input, Operand):
            continue
        if not (buffer := _whole(second.input)) or not (first := products.get(buffer)):
            continue
        is_private = _is_private(view, buffer)
        if not np.array_equal(second.input.positions, buffer.positions) or not isinstance(first.input, Operand):
            continue
        if isinstance(second, Window) and is_private and _can_expand(first, second):
            pairs[second].append(Expansion(second.anchor, second.outputs, first, second, first.input))
        elif isinstance(second, Product) and _can_chain(first, second) and (is_private or not second.epilogue.operands):
            outputs = second.outputs if is_private else [buffer, *second.outputs]
            pairs[second if is_private else first].append(Chained(second.anchor, outputs, first, second))
    return [each for fusion in fusions for each in (fusion, *pairs[fusion])]


def _is_private(view: View, buffer: Buffer) -> bool:
    """Whether one layer alone reads it."""
    readers = view.live_readers(buffer.raw)
    return len(readers) == 1 and readers[0].kind in _DIRECT and not view.graph.is_exposed(buffer.raw)


def _whole(operand: Operand) -> Buffer | None:
    """The buffer, if the operand is all of one as it lies."""
    return operand.runs[0].buffer if len(operand.runs) == 1 and _is_whole(operand.runs[0]) else None


def _is_whole(run: Run) -> bool:
    (count, *_, width), rows = run.buffer.stored, len(run.rows)
    has_every_row = np.array_equal(run.rows, np.arange(rows) * width)
    has_every_sample = np.array_equal(run.samples, np.arange(count) * rows * width)
    is_all = count * rows * width == math.prod(run.buffer.stored)
    return has_every_row and has_every_sample and is_all and (run.start, run.chunks * CHUNK) == (0, width)


def _can_expand(first: Product, second: Window) -> bool:
    if second.weight is None or second.weight[0].size > 25 or second.geometry.dilation != (1, 1):
        return False
    has_operands = first.epilogue.operands or second.epilogue.operands
    return first.geometry == POINT and first.problem.fits_a_patch and not has_operands


def _can_chain(first: Product, second: Product) -> bool:
    is_point = second.geometry == POINT and not second.prologue.lines
    return is_point and first.problem.fits_a_patch and second.problem.width <= WIDEST and first.problem.rows >= 64


def _take_prologue(product: Product, before: Fusion) -> bool:
    """A 1×1 convolution applies a formula as it reads: DenseNet's BatchNorm, or the gate of squeeze-and-excitation."""
    if not isinstance(before, Window) or before.geometry != POINT or before.reduction != "AVERAGE":
        return False
    assert isinstance(product.input, Operand)
    if product.geometry != POINT or len(before.epilogue.operands) > 1:
        return False
    if not np.array_equal(product.input.positions, before.input.positions):
        return False
    product.input, product.prologue = before.input, before.epilogue
    return True


def _take_shortcut(product: Product, other: Fusion) -> bool:
    """The sum of two 1×1 convolutions is one on both inputs, as in the first block of a ResNet's stage."""
    if not isinstance(other, Product) or other.epilogue.lines != (_BIAS,) or other.made != product.made:
        return False
    lines, vectors, operands = product.epilogue.lines, product.epilogue.vectors, product.epilogue.operands
    if lines[:2] not in ((_BIAS, "o[0] + v1"), (_BIAS, "v1 + o[0]")) or len(operands) > 1:
        return False
    parts = [_on_its_own_pixels(each) for each in (product, other)]
    if not parts[0] or not parts[1] or any(re.search(r"\bv[01]\b|o\[", line) for line in lines[2:]):
        return False
    if not np.array_equal(operands[0].positions, other.outputs[0].positions):
        return False
    product.input, product.weight = parts[0].beside(parts[1]), np.concatenate([product.weight, other.weight], 1)
    product.geometry, product.given = POINT, product.made
    product.epilogue = Formula((_BIAS, "v1", *lines[2:]), (vectors[0] + other.epilogue.vectors[0], *vectors[1:]))
    return True


def _on_its_own_pixels(product: Product) -> Operand | None:
    """A 1×1 convolution's input without the pixels that its stride skips."""
    stride = product.geometry.stride
    if product.geometry != Geometry((1, 1), stride) or product.prologue.lines or not isinstance(product.input, Operand):
        return None
    rows = [run.rows.reshape(product.given)[:: stride[0], :: stride[1]].reshape(-1) for run in product.input.runs]
    return dataclasses.replace(product.input, runs=[run._replace(rows=r) for run, r in zip(product.input.runs, rows)])


def _joins_a_sibling(fusion: Fusion, earlier: list[Fusion]) -> bool:
    """Products of one input with the same epilogue become one: Q, K and V, or the branches of an Inception block."""
    for first in earlier:
        if isinstance(fusion, Product) and isinstance(first, Product) and _are_siblings(first, fusion):
            vectors = map(np.concatenate, zip(first.epilogue.vectors, fusion.epilogue.vectors))
            first.epilogue = dataclasses.replace(first.epilogue, vectors=tuple(vectors))
            first.outputs, first.weight = first.outputs + fusion.outputs, np.concatenate([first.weight, fusion.weight])
            return True
    return False


def _are_siblings(a: Product, b: Product) -> bool:
    if a.anchor.inputs[0] is not b.anchor.inputs[0] or a.anchor.kind != b.anchor.kind or a.geometry != b.geometry:
        return False
    is_plain = all(not each.epilogue.operands and not each.prologue.lines for each in (a, b))
    is_whole = all(each.weight.shape[1] == _channels(each) for each in (a, b))
    return (
        is_plain and is_whole and a.epilogue.lines == b.epilogue.lines and len(a.outputs) < 4 and a.inputs == b.inputs
    )


def _channels(product: Product) -> int:
    """Those that its own layer reads."""
    return int(product.anchor.inputs[0].shape[1 if product.anchor.kind == "CONVOLUTION" else -1])
