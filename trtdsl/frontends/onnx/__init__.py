"""ONNX files. TensorRT's parser reads them. For a precision or custom nodes, its layers are emitted again."""

from .operators import Operators
from .parser import Source, is_source, parse
from .recorder import inputs_of, record

__all__ = ["Operators", "Source", "inputs_of", "is_source", "parse", "record"]
