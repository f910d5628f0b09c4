"""Our own kernels, and the pass that puts them in the place of the layers that they match. See docs/kernels.md."""

from .fusion import Fusion, Tiling, exclusive
from .matching import find
from .shapes import Shapes, refusal, settled
from .source import Hardware
from .substitution import regions, substitute

__all__ = ["Fusion", "Hardware", "Shapes", "Tiling", "exclusive", "find", "refusal", "regions", "settled", "substitute"]
