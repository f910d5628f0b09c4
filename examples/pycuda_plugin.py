"""A PyCUDA kernel as a node. On a GPU it needs the [pycuda] extra, and nvcc for PyCUDA's compiler."""

import functools

import numpy as np

import trtdsl as td

SOURCE = """
__global__ void clip(const float* x, float* y, int n, float limit) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = fminf(fmaxf(x[i], -limit), limit);
}
"""


@functools.cache
def compiled():
    from pycuda.compiler import SourceModule

    return SourceModule(SOURCE).get_function("clip")


class Clip(td.CustomNode):
    limit: float
    arrays = "pycuda"

    def forward(self, x):  # the kernel takes float32 in any precision
        return super().forward(x.float())

    def kernel(self, x, y, stream):  # GPUArrays, with the engine's context current
        grid = ((x.size + 255) // 256, 1)
        compiled()(x, y, np.int32(x.size), np.float32(self.limit), block=(256, 1, 1), grid=grid, stream=stream)

    def reference(self, x):
        return x.clamp(-self.limit, self.limit)


net = td.trace(lambda x: Clip(3)(x * 2), td.Input("x", (5,)))
engine = net.build()

x = np.arange(-2, 3, dtype=np.float32)
if td.has_gpu():
    print("From the kernel:", engine(x))
else:
    print("No GPU, so the simulator ran the reference:", net.simulate(x))
