"""A convolution takes in a clip from 0, as ReLU6 is. If another layer joins that kernel, the upper bound is lost."""

from collections.abc import Iterator

from ...graph import Node, View
from .kinds import MOVING, POINTWISE, WINDOWS, after, is_bound, readers


def dropped_bounds(view: View) -> Iterator[Node]:
    """The clips whose results must be gathered. A negation would join the kernel too."""
    clips = (node for node in after(view, WINDOWS, POINTWISE) if _has_both_bounds(view, node))
    return (node for node in clips if _is_taken_in(view, node) and _may_fuse_on(view, node))


def _has_both_bounds(view: View, node: Node) -> bool:
    if node.kind == "ACTIVATION":
        return bool(node.layer.type.name == "CLIP" and node.layer.alpha == 0)
    return is_bound(node) and any(is_bound(view.makers.get(raw)) for raw in node.inputs)


def _is_taken_in(view: View, clip: Node) -> bool:
    """Whether it is all that a convolution's result goes to. A hard swish's isn't."""
    nodes = {clip}
    while nodes := {view.makers[raw] for node in nodes for raw in node.reads if raw in view.makers}:
        nodes = {node for node in nodes if node.kind in POINTWISE | WINDOWS and _has_one_use(view, node)}
        if any(node.kind in WINDOWS for node in nodes):
            return True
    return False


def _has_one_use(view: View, node: Node) -> bool:
    """Readers that are alike count as one, since RTX merges equal layers."""
    return len({(reader.kind, getattr(reader.layer, "op", None)) for reader in readers(view, node)}) == 1


def _may_fuse_on(view: View, clip: Node) -> bool:
    """Whether an element-wise layer may follow. That may be a cast of RTX's own, as before a pool in bf16."""
    moves = view.downstream(clip.outputs, lambda node: node.kind not in MOVING)
    harmless = WINDOWS | MOVING | {"SHAPE", "GATHER"} | (set() if clip.outputs[0].dtype.name == "BF16" else {"POOLING"})
    following = {reader.kind for node in (clip, *moves) for reader in view.live_readers(node.outputs[0])}
    return bool(following - harmless - (set() if moves else {"QUANTIZE"}))  # whose range ends at the bound
