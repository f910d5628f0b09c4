"""Layers by the way that RTX fuses them."""

from collections.abc import Collection, Iterator

from ...graph import Node, View

VIEWS = {"SHUFFLE", "SQUEEZE", "UNSQUEEZE", "IDENTITY"}
POINTWISE = {"ACTIVATION", "CAST", "ELEMENTWISE", "PARAMETRIC_RELU", "SCALE", "SELECT", "UNARY", "DEQUANTIZE"}
WINDOWS = {"CONVOLUTION", "DECONVOLUTION"}
PRODUCTS = WINDOWS | {"MATRIX_MULTIPLY", "EINSUM"}
FLOATS = {"FLOAT", "HALF", "BF16"}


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
