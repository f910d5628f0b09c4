"""What a predictor returns, and how it is drawn and written."""

from .result import MaskCrop, Result

__all__ = ["MaskCrop", "Result"]
