"""Nodes that several test files share."""

import torch

import trtdsl as td
from trtdsl import nn

BATCH = td.Dim("batch", min=1, opt=2, max=8)
TOLERANCE = {"fp32": 2e-3, "fp16": 5e-3, "bf16": 3e-2}  # fp32 convolutions may use TF32


class HardSwish(td.CustomNode):
    elementwise = "y = x * fminf(fmaxf(x + 3, 0), 6) / 6;"

    def reference(self, x):
        return torch.nn.functional.hardswish(x)


class Add(td.CustomNode):
    value: float
    elementwise = "y = x + value;"

    def reference(self, x):
        return x + self.value


class SumAndProduct(td.CustomNode):
    output_names = ("total", "product")
    elementwise = "total = a + b; product = a * b;"

    def reference(self, a, b):
        return a + b, a * b


class Repeat(td.CustomNode):
    """Repeats the whole batch, so that its output has a dynamic size of its own."""

    times: int
    cuda = """
    __global__ void kernel(const T* x, int n, T* y) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) for (int k = 0; k < times; ++k) y[k * n + i] = x[i];
    }
    """

    def outputs(self, x):
        return td.Spec((x.shape[0] * self.times, *x.shape[1:]), x.dtype)

    def reference(self, x):
        return torch.cat([x] * self.times)


class Reverse(td.CustomNode):
    """Reverses each row, by way of both the workspace and dynamic shared memory."""

    cuda = """
    __global__ void kernel(const T* x, int width, T* y, float* scratch) {
        extern __shared__ float row[];
        int i = threadIdx.x, start = blockIdx.x * width;
        scratch[start + i] = x[start + i];
        __syncthreads();
        row[i] = scratch[start + width - 1 - i];
        y[start + i] = row[i];
    }
    """

    def launch(self, x):
        return td.Launch(grid=x.shape[0], block=x.shape[1], sizes=[x.shape[1]], shared=64 * 1024)

    def workspace(self, x):
        return x.numel() * 4

    def reference(self, x):
        return x.flip(1)


class TorchScale(td.CustomNode):
    factor: float

    def kernel(self, x, y):
        y.copy_((x + 1) * self.factor - self.factor)  # with temporaries

    def reference(self, x):
        return x * self.factor


def residual(layers, activation):
    """conv -> activation -> conv, with a skip past the activation, from torch's layers or from ours."""

    class Residual(layers.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = layers.Conv2d(3, 8, 3, padding=1), layers.Conv2d(8, 8, 3, padding=1)
            self.activation = activation

        def forward(self, x):
            skip = self.first(x)
            return self.second(self.activation(skip)) + skip

    return Residual()


def residual_pair():
    torch.manual_seed(0)
    twin = residual(torch.nn, torch.nn.Hardswish()).requires_grad_(False)
    return residual(nn, HardSwish()).load(twin.state_dict()), twin
