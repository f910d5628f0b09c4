"""Finding a wrong or imprecise layer, and exporting an engine to a server."""

from .comparison import Comparison, compare
from .precision import PrecisionReport, precision_report
from .triton import export_triton

__all__ = ["Comparison", "PrecisionReport", "compare", "export_triton", "precision_report"]
