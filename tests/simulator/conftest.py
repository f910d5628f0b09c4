import numpy as np
import pytest
import torch

from tests.support import simulate_a_copy
from trtdsl import backend
from trtdsl.backend import trt
from trtdsl.backend.datatypes import to_trt
from trtdsl.core import dtypes
from trtdsl.graph import Graph, NodeCall, View
from trtdsl.plugins.kernel import Kernel
from trtdsl.simulator import Simulator


class Raw:
    """A real network, built with TensorRT's own calls, that remembers a value for each of its inputs."""

    def __init__(self):
        self.graph = Graph()
        self.network = self.graph.raw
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

    def call(self, inputs, outputs, function):
        """Adds a custom node that computes these tensors."""
        kernel = Kernel("Node", "", {}, [], [])
        self.graph.node_calls.append(NodeCall(kernel, inputs, outputs, function, self.graph.origin(self.num_layers)))

    def simulator(self, wanted, **options):
        return Simulator(View(self.graph), wanted, **options)

    def run(self, wanted, observe=None, **options):
        """The value of a tensor, or of a layer's first output. A copy of the layers has to give the same."""
        tensor = wanted.get_output(0) if isinstance(wanted, trt.ILayer) else wanted
        (result,) = self.simulator([tensor], **options).run(self.feeds, observe)
        if not (self.graph.node_calls or options or backend.has_plugins()):
            (again,) = simulate_a_copy(self.graph, [tensor], self.feeds)
            torch.testing.assert_close(again.float(), result.float(), rtol=0, atol=0, equal_nan=True)
        return result


@pytest.fixture
def raw():
    torch.manual_seed(0)
    return Raw()
