"""Build TensorRT networks by hand, with PyTorch's layer API."""

from typing import TYPE_CHECKING

import numpy as _np

# These aren't in __all__, since a star import would hide the user's own `onnx` or `utils`.
from . import amp as amp
from . import compiler as compiler
from . import cuda as cuda
from . import functional, nn
from . import onnx as onnx
from . import utils as utils
from .amp import autocast, is_autocast_enabled
from .builder import BuildOptions
from .checkpoints import read_checkpoint
from .compat import torch_names
from .compat.torch_names import *  # noqa: F403
from .core.element_type import element_type as _element_type
from .core.signature import Dim, Input
from .cuda import has_gpu
from .cuda.memory import pinned
from .errors import (
    ArgumentError,
    BuildError,
    CalibrationError,
    CheckError,
    CheckpointError,
    CheckWarning,
    DeviceError,
    EngineError,
    Error,
    PluginError,
    ShapeError,
    TraceError,
    UnsupportedError,
)
from .errors import missing_from as _missing_from
from .graph import Site
from .network import Network, build, calibrate, from_onnx, trace
from .nn import Conv
from .nn import ReLU as Relu
from .nn.custom import CustomNode
from .nn.nms import nms, nms_rotated
from .nn.plugin import Plugin
from .nn.roi_align import multi_scale_roi_align
from .passes.calibration import Calibration
from .plugins.description import Launch, Spec
from .plugins.registry import list_plugins, load_plugins
from .runtime import Engine, load
from .tools import compare, export_triton, precision_report
from .tools.check_node import check_node
from .tools.plugin_export import export_plugin

__version__ = "0.1.0"

__all__ = [
    "ArgumentError", "BuildError", "BuildOptions", "Calibration", "CalibrationError", "CheckError", "CheckWarning",
    "CheckpointError", "Conv", "CustomNode", "DeviceError", "Dim", "Engine", "EngineError", "Error", "Input", "Launch",
    "Network", "Plugin", "PluginError", "Relu", "ShapeError", "Site", "Spec", "TraceError", "UnsupportedError",
    "autocast", "build", "calibrate", "check_node", "compare", "export_plugin", "export_triton", "from_onnx",
    "functional", "has_gpu", "is_autocast_enabled", "list_plugins", "load", "load_plugins", "multi_scale_roi_align",
    "nms", "nms_rotated", "nn", "pinned", "precision_report", "read_checkpoint", "trace",
]  # fmt: skip
__all__ += torch_names.__all__

# td.float32 and the like are what `x.dtype` gives. Inside, the library keeps to numpy's own.
globals().update({name: _element_type(x) for name in __all__ if isinstance(x := globals()[name], _np.dtype)})

if not TYPE_CHECKING:  # or a checker would accept any name
    __getattr__ = _missing_from(__name__)
