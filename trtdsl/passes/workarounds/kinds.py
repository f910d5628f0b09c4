"""Layers by the way that RTX fuses them."""

from collections.abc import Callable, Collection, Iterable, Iterator

from ...backend.layers import VIEWS
from ...core.profiles import exact_sizes
from ...graph import Node, View

MOVING = VIEWS | {"SLICE", "CONCATENATION"}
POINTWISE = {"ACTIVATION", "CAST", "ELEMENTWISE", "PARAMETRIC_RELU", "SCALE", "SELECT", "UNARY", "DEQUANTIZE"}
WINDOWS = {"CONVOLUTION", "DECONVOLUTION"}
PRODUCTS = WINDOWS | {"MATRIX_MULTIPLY", "EINSUM"}
FUSED_FEATURES = range(9, 257)  # the sizes of a head for which attention is one kernel
UNROLLED = 7  # RTX may turn a reduction of so few elements into slices and element-wise layers


def is_bound(node: Node | None) -> bool:
    """Whether it is a maximum or a minimum, which RTX may take for one side of a clip."""
    return node is not None and node.kind == "ELEMENTWISE" and node.layer.op.name in ("MAX", "MIN")


def after(view: View, sources: set[str], through: set[str]) -> set[Node]:
    """The live nodes that are computed from one of these kinds of layer, by way of those kinds alone."""
    tensors = [node.outputs[0] for node in view.live if node.kind in sources]
    return view.downstream(tensors, lambda node: node.kind not in through or node not in view.live)


def users(view: View, node: Node, through: Collection[str] = ()) -> Iterator[Node]:
    """Its readers, also by way of views, element-wise layers and these kinds."""
    onward = view.downstream(node.outputs, lambda reader: reader.kind not in {*VIEWS, *POINTWISE, *through})
    return (reader for maker in (node, *onward) for reader in view.live_readers(maker.outputs[0]))


def readers(view: View, node: Node) -> Iterator[Node]:
    """Those that use its values, looking through views."""
    views = view.downstream(node.outputs, lambda reader: reader.kind not in VIEWS)
    for maker in (node, *views):
        yield from (n for n in view.live_readers(maker.outputs[0]) if n.kind not in VIEWS | {"SHAPE"})


def telling_sizes(view: View) -> list[dict[str, int]]:
    """The sizes of the default exact profiles that differ to a fault: `opt`, and those with a few elements."""
    opt, *others = exact_sizes(view.graph.inputs) or [{}]
    return [
        opt,
        *(sizes for sizes in others if min(size for name, size in sizes.items() if size != opt[name]) <= UNROLLED),
    ]


def at_each_size(view: View, find: Callable[[View], Iterable[Node]]) -> set[Node]:
    """What is found in the network as it is declared, or as an exact profile has it, where a Dim may be 1."""
    found, (opt, *others) = set(find(view)), telling_sizes(view)
    for sizes in filter(None, [opt, *(sizes for sizes in others if 1 in sizes.values())]):
        found |= view.graph.read_at(lambda: set(find(view)), sizes) or set()
    return found
