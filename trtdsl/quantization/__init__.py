"""INT8 and FP8: measuring activations, and emitting Q/DQ layers."""

from .calibration import Calibration, calibrate
from .quantizer import Quantizer

__all__ = ["Calibration", "Quantizer", "calibrate"]
