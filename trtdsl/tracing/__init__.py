"""From a model or an ONNX file to a `Network`."""

from .network import Network
from .onnx import from_onnx
from .trace import build, calibrate, trace

__all__ = ["Network", "build", "calibrate", "from_onnx", "trace"]
