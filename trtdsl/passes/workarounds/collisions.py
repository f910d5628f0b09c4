"""Matrix products that RTX may take for each other.

It looks up a product's kernel by the sizes of each call. Two products that differ only in their number of columns
sometimes find the same one, unless they are batched or their right operand is transposed, as a linear layer's is.
RTX merges the linear layers of one input into a product that is not.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

from ...backend import layers, trt
from ...backend.layers import FLOATS, VIEWS
from ...core.profiles import corner, dims_of
from ...graph import Node, Tensor, View
from ...ops.shapes import cat
from ..reading import is_16_bit, operations, transposed
from .attention import scores_of
from .barriers import negated_twice
from .kinds import FUSED_FEATURES, readers, users

_PURE = {"ACTIVATION", "CAST", "ELEMENTWISE", "SHUFFLE", "UNARY"}
_DEPTH = 4  # how many layers back equal operands are recognised

Sizes = tuple[int, int]  # the length of a product's sums and its width, with -1 for one that may be any


def avoid(view: View) -> bool:
    """Transposes right operands until none of the others differ only in width. Says whether any were."""
    products = _unbatched(view)
    computed = view.downstream(layers.inputs(view.graph.raw), lambda node: False) if products else set()
    weighted = {node for node in products if view.makers.get(node.inputs[1], node) not in computed}
    attention = _attention(view)
    siblings: dict[Hashable, list[Node]] = defaultdict(list)
    for node in products:
        if node in computed and not attention.get(node):
            siblings[_value(view, _source(view, node.inputs[0])), _length(node)].append(node)
    groups = [
        nodes
        for nodes in siblings.values()
        if any(_is_row_major(view, n) or (n in weighted and (len(nodes) > 1 or _is_split(view, n))) for n in nodes)
    ]
    # RTX chooses the layouts in an attention, and in 1.7 that of a lone projection that it scales. The rest give way.
    lone = [nodes[0] for nodes in siblings.values() if len(nodes) == 1 and not _is_row_major(view, nodes[0])]
    fixed = [node for node in products if node in attention]
    fixed += [node for node in lone if attention and not attention.keys().isdisjoint(users(view, node, {"GATHER"}))]
    rivals = _rivals(view, groups, [_sizes(view, [node]) for node in fixed])
    for nodes in rivals:
        alike: dict[Hashable, list[Node]] = defaultdict(list)
        for node in nodes:
            alike[(_value(view, node.inputs[0]), operations(node)[0]) if node in weighted else node].append(node)
        for copy, members in enumerate(alike.values()):
            _merge(view, members, copy)
    return bool(rivals)


def _unbatched(view: View) -> list[Node]:
    """The products of several rows by what may be one matrix, unless they are quantized."""
    nodes = [
        node
        for node in sorted(view.live, key=lambda node: node.place)
        if node.kind == "MATRIX_MULTIPLY"
        and "VECTOR" not in operations(node)
        and max(tuple(node.inputs[1].shape)[:-2], default=1) <= 1
        and set(tuple(node.outputs[0].shape)[:-1]) != {1}
        and "DEQUANTIZE" not in (_kind(view, raw) for raw in node.inputs)
    ]
    shapes = [tuple(node.inputs[1].shape) for node in nodes]
    if any(-1 in shape[:-2] for shape in shapes):
        smallest = corner(dims_of(view.graph.inputs), "min")
        shapes = view.graph.shapes_at([node.inputs[1] for node in nodes], smallest) or shapes
    return [node for node, shape in zip(nodes, shapes) if max(shape[:-2], default=1) <= 1]


def _attention(view: View) -> dict[Node, bool]:
    """The products of attentions, each with whether a change would keep it out of a fused kernel."""
    found: dict[Node, bool] = {}
    for scores, softmax in scores_of(view, set(FLOATS)):
        weighing = [node for node in users(view, softmax) if node.kind == "MATRIX_MULTIPLY"]
        is_fused = all(is_16_bit(n.outputs[0]) and n.outputs[0].shape[-1] in FUSED_FEATURES for n in weighing)
        found |= dict.fromkeys([scores, *weighing], is_fused)
    return found


def _is_row_major(view: View, node: Node) -> bool:
    return (operations(node)[1] == "NONE") == (transposed(view, node.inputs[1]) is None)


def _following(view: View, node: Node) -> list[Node]:
    """A product's readers, and those of its sum with a bias."""
    sums = [n for n in readers(view, node) if n.kind == "ELEMENTWISE" and n.layer.op.name == "SUM"]
    biased = [n for n in sums if any(_kind(view, raw) == "CONSTANT" for raw in n.inputs)]
    return [reader for maker in (node, *biased) for reader in readers(view, maker)]


def _is_split(view: View, node: Node) -> bool:
    """RTX makes a product for each slice of the columns, and merges those again."""
    slices = [reader for reader in _following(view, node) if reader.kind == "SLICE"]
    return sum(n.outputs[0].shape[-1] != n.inputs[0].shape[-1] for n in slices) > 1


def _length(node: Node) -> int:
    """That of its sums, which RTX pads to an even number."""
    length: int = node.inputs[1].shape[-2 if operations(node)[1] == "NONE" else -1]
    return length + length % 2 if length > 0 else length


def _sizes(view: View, nodes: list[Node]) -> Sizes:
    """Those of the merged product. Only linear layers of one form are sure to become a single one."""
    widths = [node.outputs[0].shape[-1] for node in nodes]
    forms = {
        (_value(view, node.inputs[0]), operations(node), any(n.kind == "ACTIVATION" for n in _following(view, node)))
        for node in nodes
    }
    is_one = len(nodes) == 1 or (len(forms) == 1 and operations(nodes[0])[1] == "TRANSPOSE")
    return _length(nodes[0]), sum(widths) if is_one and -1 not in widths else -1


def _rivals(view: View, groups: list[list[Node]], kept: list[Sizes]) -> list[list[Node]]:
    """The groups that must change. The most common sizes stay if they can, and an unknown width is its own rival.

    Rows are left out of it, since RTX joins those of products that share their weights.
    """
    sizes, staying = [_sizes(view, nodes) for nodes in groups], set[Sizes]()
    for (length, width), _ in Counter(each for each, nodes in zip(sizes, groups) for _ in nodes).most_common():
        if width != -1 and all(n == width for k, n in {*kept, *staying} if k == length or -1 in (k, length)):
            staying.add((length, width))
    return [nodes for each, nodes in zip(sizes, groups) if each not in staying]


def _source(view: View, raw: Any) -> Any:
    while (node := view.makers.get(raw)) and node.kind in VIEWS | {"CAST"}:
        raw = node.inputs[0]
    return raw


def _kind(view: View, raw: Any) -> str:
    return getattr(view.makers.get(_source(view, raw)), "kind", "")


def _value(view: View, raw: Any, depth: int = _DEPTH) -> Hashable:
    """A key that only tensors of the same values share. RTX merges the layers that make them."""
    node = view.makers.get(raw)
    if not (depth and node and node.kind in _PURE):
        return id(raw)
    settings = {name: value for name, value in layers.settings(node.layer).items() if name not in ("name", "metadata")}
    return repr(settings), *(_value(view, operand, depth - 1) for operand in node.reads)


def _merge(view: View, nodes: list[Node], copy: int) -> None:
    """Makes products of one left operand slices of a transposed one. RTX doesn't merge different copies again."""
    is_sliced = len(nodes) > 1 or _is_split(view, nodes[0])

    @functools.cache
    def whole() -> Tensor:
        left = functools.reduce(lambda raw, _: negated_twice(view, raw).raw, range(copy), nodes[0].inputs[0])
        rights = [(view.graph.wrap(node.inputs[1]), operations(node)[1]) for node in nodes]
        right = negated_twice(view, cat([x.mT if op == "NONE" else x for x, op in rights], -2).raw)
        y = view.graph.emit("matrix_multiply", left, nodes[0].layer.op0, right.raw, trt.MatrixOperation.TRANSPOSE)
        return negated_twice(view, y.raw) if is_sliced else y

    def part(start: int, width: int) -> Tensor:
        return whole() if len(nodes) == 1 else whole().narrow(-1, start, width)

    widths = [node.outputs[0].shape[-1] for node in nodes]
    for index, node in enumerate(nodes):
        view.replace(node.outputs[0], functools.partial(part, sum(widths[:index]), widths[index]))
