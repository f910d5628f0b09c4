"""Tracing torch's own modules. It is imported only in a program that has imported torch.

The model gets stand-ins for its inputs. A `TorchFunctionMode`, which holds for one thread, sends each call on one to
our function of the same name. Calls on the model's weights alone stay torch's.
"""

import os

import torch

from ... import errors
from .session import Session

errors.LIBRARIES.add(os.path.dirname(torch.__file__) + os.sep)

__all__ = ["Session"]
