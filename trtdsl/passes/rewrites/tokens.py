"""Transformer blocks on two axes. With three and a batch, RTX fuses less into a linear layer's kernel."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...graph import Node, Tensor, View
from ..reading import is_16_bit, may_change, measured, named_sizes, operations, sizes_at_opt
from .regions import Region, connected, is_pointwise, pointwise, region_at

_FEWEST_ROWS = 2**10  # on fewer, the time goes to launches and to reading the weights
_LEADING, _LAST_AXIS = slice(2), 0b100


def flat_tokens(view: View, node: Node) -> Region | None:
    """Linear layers, and the norms, activations and skips between them, on (batch × tokens, width)."""
    return region_at(view, node, _blocks)


def _blocks(view: View) -> Iterator[Region]:
    if not any(_is_linear(view, node) and _has_many_rows(view, node.outputs[0]) for node in view.live):
        return

    def neighbours(node: Node) -> list[Node | None]:
        return [other for raw in _operands(node) for other in (view.makers.get(raw), *view.live_readers(raw))]

    for nodes in connected([node for node in view.ordered() if _acts_on_each_token(view, node)], neighbours):
        if sum(node.kind == "MATRIX_MULTIPLY" for node in nodes) > 1 and _has_many_rows(view, nodes[0].outputs[0]):
            yield _Flat(view, nodes)


def _has_many_rows(view: View, raw: Any) -> bool:
    batch, tokens, _ = measured(view, raw, sizes_at_opt)
    return min(batch, tokens) > 1 and batch * tokens >= _FEWEST_ROWS


def _is_shared(raw: Any) -> bool:
    """Whether every token meets the same numbers in it, as in a bias."""
    return tuple(raw.shape)[_LEADING] == (1, 1)


def _operands(node: Node) -> list[Any]:
    """The inputs that hold tokens."""
    return [raw for raw in node.inputs if not _is_shared(raw)] if is_pointwise(node) else node.inputs[:1]


def _is_linear(view: View, node: Node) -> bool:
    if node.kind != "MATRIX_MULTIPLY" or any(len(raw.shape) != 3 or not is_16_bit(raw) for raw in node.inputs):
        return False
    weight = view.makers.get(node.inputs[1])
    while weight and weight.kind in ("SHUFFLE", "UNSQUEEZE", "CAST"):  # as the ONNX parser adds
        weight = view.makers.get(weight.inputs[0])
    is_matrix = node.inputs[1].shape[0] == 1 and operations(node) in (("NONE", "NONE"), ("NONE", "TRANSPOSE"))
    return is_matrix and weight is not None and weight.kind == "CONSTANT" and min(node.inputs[1].shape) > 0


def _acts_on_each_token(view: View, node: Node) -> bool:
    if node.kind == "MATRIX_MULTIPLY":
        fits = _is_linear(view, node)
    elif node.kind == "NORMALIZATION":
        fits = node.layer.axes == _LAST_AXIS and node.layer.num_groups == 1
        fits = fits and all(len(raw.shape) == 3 and _is_shared(raw) for raw in node.inputs[1:])
    elif node.kind == "REDUCE":
        fits = node.layer.axes == _LAST_AXIS and node.layer.keep_dims
    else:
        fits = is_pointwise(node)
    if not fits or not may_change(node) or _is_shared(node.outputs[0]):
        return False
    if any(len(raw.shape) != 3 or raw.shape[2] < 1 for raw in (*node.reads, *node.outputs)):
        return False
    leading = {named_sizes(view, raw, _LEADING) for raw in (*_operands(node), *node.outputs)}
    return len(leading) == 1 and None not in leading  # or else an operand may be broadcast over the batch or the tokens


class _Flat(Region):
    def __init__(self, view: View, nodes: Sequence[Node]) -> None:
        super().__init__(view, nodes)
        self._sources: dict[Any, Tensor] = {}  # for each result, an earlier tensor outside with its batch and tokens

    def again(self, node: Node) -> Tensor:
        graph, layer = self.view.graph, node.layer
        first = _operands(node)[0]
        self._sources[node.outputs[0]] = self._sources[first] if first in self._sources else graph.wrap(first)
        operands = list(map(self._flat, node.inputs))
        raws = [x.raw for x in operands]
        match node.kind:
            case "MATRIX_MULTIPLY":
                return graph.emit("matrix_multiply", raws[0], layer.op0, raws[1], layer.op1)
            case "NORMALIZATION":
                method = "normalization_v2" if getattr(layer, "is_v2", False) else "normalization"
                return graph.emit(method, *raws, _LAST_AXIS >> 1, epsilon=layer.epsilon)
            case "REDUCE":
                return graph.emit("reduce", *raws, layer.op, _LAST_AXIS >> 1, True)
        return pointwise(graph, node, operands)

    def restored(self, raw: Any) -> Tensor:
        source, flat = self._sources[raw], self.forms[raw]
        leading = source.value.dims[_LEADING]
        return flat.reshape(*(source.shape[_LEADING] if leading == (-1, -1) else leading), flat.shape[1])

    def _flat(self, raw: Any) -> Tensor:
        if raw not in self.forms:
            self.forms[raw] = self.view.graph.wrap(raw).reshape(-1, raw.shape[2])
        return self.forms[raw]
