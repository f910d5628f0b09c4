"""`Network` and the functions that return one. They call the stages in turn."""

from .network import Network
from .tracing import build, calibrate, from_onnx, trace

__all__ = ["Network", "build", "calibrate", "from_onnx", "trace"]
