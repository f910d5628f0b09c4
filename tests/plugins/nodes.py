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


class Sample(td.CustomNode):
    """Reads each row of `x` between its elements, as ROIAlign does. fp16 holds no fractions past 1,024."""

    input_types = (None, "float32")
    cuda = """
    __global__ void kernel(const T* x, const float* places, int width, int count, T* y) {
        const T* row = x + blockIdx.x * width;
        const float place = places[threadIdx.x], part = place - floorf(place);
        y[blockIdx.x * count + threadIdx.x] = float(row[int(place)]) * (1 - part) + float(row[int(place) + 1]) * part;
    }
    """

    def outputs(self, x, places):
        return td.Spec((x.shape[0], places.shape[0]), x.dtype)

    def launch(self, x, places):
        return td.Launch(x.shape[0], places.shape[0], [x.shape[1], places.shape[0]])

    def reference(self, x, places):
        return torch.lerp(x[:, places.long()], x[:, places.long() + 1], places.frac())


class QuantizedHardSwish(HardSwish):
    input_types = ("qint8",)


class QuantizedDot(td.CustomNode):
    """The dot product of each four neighbours in `a` and `b`, by the INT8 instruction."""

    input_types = ("qint8", "qint8")
    cuda = """
    __global__ void kernel(const int* a, const int* b, int n, int8_t* y) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= n / 4) return;
        const float sum = __dp4a(a[i], b[i], 0) * input_scales[0] * input_scales[1];
        y[i] = fminf(fmaxf(rintf(sum / output_scales[0]), -128), 127);
    }
    """

    def outputs(self, a, b):
        return td.Spec((*a.shape[:-1], a.shape[-1] // 4), "qint8")

    def reference(self, a, b):
        return (a * b).unflatten(-1, (-1, 4)).sum(-1)


class RowMaximum(td.CustomNode):
    """Written as kernels usually are: a template, with the standard headers and CUB."""

    cuda = """
    #include <cstdint>
    #include <cmath>
    #include <limits>
    #include <cub/block/block_reduce.cuh>

    template <typename V>
    __device__ V larger(V a, V b) { return std::isnan(a) || a > b ? a : b; }

    template <int N>
    __global__ void unused(float* x) { x[N] = std::numeric_limits<float>::max(); }

    template <typename scalar_t>
    static __global__ void __launch_bounds__(128) kernel(const scalar_t* __restrict__ x, int64_t width, scalar_t* y) {
        using Reduce = cub::BlockReduce<float, 128>;
        __shared__ typename Reduce::TempStorage storage;
        float best = -INFINITY;
        for (std::int64_t i = threadIdx.x; i < width; i += 128) best = larger(best, float(x[blockIdx.x * width + i]));
        best = Reduce(storage).Reduce(best, [](float a, float b) { return larger(a, b); });
        if (threadIdx.x == 0) y[blockIdx.x] = best;
    }
    """

    def outputs(self, x):
        return td.Spec(x.shape[:1], x.dtype)

    def launch(self, x):
        return td.Launch(x.shape[0], 128, [x.shape[1]])

    def reference(self, x):
        return x.amax(1)


class Centre(td.CustomNode):
    """Subtracts the mean of the whole tensor, for which every block waits for the others."""

    cuda = """
    #include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;

    __global__ void kernel(const T* x, size_t n, T* y, float* sums) {
        const auto grid = cg::this_grid();
        const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
        float sum = 0;
        for (size_t i = grid.thread_rank(); i < n; i += grid.size()) sum += float(x[i]);
        sums[blockIdx.x] = cg::reduce(warp, sum, cg::plus<float>());
        grid.sync();
        sum = cg::reduce(warp, sums[threadIdx.x], cg::plus<float>());
        for (size_t i = grid.thread_rank(); i < n; i += grid.size()) y[i] = float(x[i]) - sum / n;
    }
    """

    def launch(self, x):
        return td.Launch(32, 32, [x.numel()])

    def workspace(self, x):
        return 32 * 4

    def reference(self, x):
        return x - x.mean()
