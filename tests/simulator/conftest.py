import numpy as np
import pytest
import torch

from trtdsl.backend import trt
from trtdsl.backend.datatypes import to_trt
from trtdsl.core import dtypes
from trtdsl.simulator import Simulator


class Raw:
    """A real network, built with TensorRT's own calls, that remembers a value for each of its inputs."""

    def __init__(self, builder):
        self.network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        self.feeds = {}

    def __getattr__(self, name):
        return getattr(self.network, name)

    def input(self, value, shape=None):
        value, name = torch.as_tensor(value), f"x{len(self.feeds)}"
        self.feeds[name] = value
        return self.add_input(name, to_trt(dtypes.as_dtype(value.dtype)), shape or tuple(value.shape))

    def constant(self, value):
        array = torch.as_tensor(value).numpy()
        return self.add_constant(array.shape, np.ascontiguousarray(array)).get_output(0)

    def binary(self, operation, a, b):
        return self.add_elementwise(a, b, getattr(trt.ElementWiseOperation, operation)).get_output(0)

    def negate(self, x):
        return self.add_unary(x, trt.UnaryOperation.NEG).get_output(0)

    def run(self, wanted, observe=None, **options):
        """The value of a tensor, or of a layer's first output."""
        tensor = wanted.get_output(0) if isinstance(wanted, trt.ILayer) else wanted
        return Simulator(self.network, [tensor], **options).run(self.feeds, observe)[0]


@pytest.fixture(scope="session")
def raw_builder():
    return trt.Builder(trt.Logger(trt.Logger.INTERNAL_ERROR))


@pytest.fixture
def raw(raw_builder):
    torch.manual_seed(0)
    return Raw(raw_builder)
