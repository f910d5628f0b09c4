"""A node with an attribute, and a whole CUDA kernel. The saved engine runs without the class."""

import tempfile
from pathlib import Path

import numpy as np

import trtdsl as td


class AddConstant(td.CustomNode):
    value: float

    cuda = """
    __global__ void kernel(const T* x, int n, T* y) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = float(x[i]) + value;
    }
    """

    def reference(self, x):
        return x + self.value


net = td.trace(AddConstant(10), td.Input("x", (td.Dim("length", min=1, opt=4, max=1024),)))
with tempfile.TemporaryDirectory() as folder:
    net.build().save(Path(folder) / "add.plan")
    engine = td.load(Path(folder) / "add.plan")

x = np.arange(4, dtype=np.float32)
if td.has_gpu():
    print("From the kernel:", engine(x))
else:
    print("No GPU, so the simulator ran the reference:", net.simulate(x))
