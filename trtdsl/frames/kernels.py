"""The GPU's side of `Placement`."""

import ctypes
from typing import Any

from .. import cuda
from ..plugins.launch import load_function
from ..plugins.nvrtc import compile_source
from ..plugins.source import C_TYPES, HEADERS

THREADS = 256

# A thread for each pixel of the input. The tables are each axis's indices and weights, and then the statistics.
PLACE = """
extern "C" __global__ void kernel(
        const int* tables, const unsigned char* rows, T* input, int width, int height, int channels, int row_bytes,
        int depth, int reversed, int left, int top, int across, int down, int x_taps, int y_taps, int linear,
        int fill) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x, x = at % width - left, y = at / width - top;
    if (at >= width * height) return;
    const int *columns = tables + x * x_taps, *x_weights = columns + across * x_taps;
    const int *lines = tables + 2 * across * x_taps + y * y_taps, *y_weights = lines + down * y_taps;
    const float* statistics = (const float*)(tables + 2 * (across * x_taps + down * y_taps));
    for (int c = 0; c < channels; ++c) {
        int value = fill;
        if (0 <= x && x < across && 0 <= y && y < down) {
            int total = 0;
            for (int i = 0; i < y_taps; ++i) {
                const unsigned char* line = rows + size_t(lines[i]) * row_bytes;
                int sum = 0;
                for (int j = 0; j < x_taps; ++j) {
                    const unsigned char* pixel = line + columns[j] * depth;
                    auto read = [&](int k) { return int(pixel[reversed ? depth - 1 - k : k]); };
                    const bool luma = depth != channels;
                    sum += x_weights[j] * (luma ? (19595 * read(0) + 38470 * read(1) + 7471 * read(2) + 32768) >> 16
                                                : read(c));
                }
                if (linear) total += y_weights[i] * (sum >> 4) >> 16;
                else total += y_weights[i] * min(max((sum + (1 << 21)) >> 22, 0), 255);
            }
            value = linear ? (total + 2) >> 2 : min(max((total + (1 << 21)) >> 22, 0), 255);
        }
        if (sizeof(T) == 1) input[at * channels + c] = T(float(value));
        else input[c * width * height + at] = T((value / 255.f - statistics[c]) / statistics[channels + c]);
    }
}
"""

MIX = """
extern "C" __global__ void kernel(const T* planes, const float* coefficients, float* mixtures, int count, int cells) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= cells) return;
    float sum = 0;
    for (int i = 0; i < count; ++i) sum += coefficients[blockIdx.y * count + i] * float(planes[i * cells + at]);
    mixtures[size_t(blockIdx.y) * cells + at] = sum;
}
"""

# A region is its left, top, width and height, and where its pixels begin in `masks`.
THRESHOLD = """
extern "C" __global__ void kernel(
        const float* mixtures, const long long* regions, bool* masks, int columns, int rows,
        float x_step, float x_offset, float x_least, float x_most,
        float y_step, float y_offset, float y_least, float y_most) {
    const long long* region = regions + 5 * blockIdx.y;
    const int left = region[0], top = region[1], width = region[2], pixels = width * region[3];
    const float* plane = mixtures + size_t(blockIdx.y) * columns * rows;
    for (int at = blockIdx.x * blockDim.x + threadIdx.x; at < pixels; at += gridDim.x * blockDim.x) {
        const float x = fminf(fmaxf((left + at % width) * x_step + x_offset, x_least), x_most);
        const float y = fminf(fmaxf((top + at / width) * y_step + y_offset, y_least), y_most);
        const float *upper = plane + int(y) * columns, *lower = plane + min(int(y) + 1, rows - 1) * columns;
        auto blend = [&](int i) { return upper[i] + (lower[i] - upper[i]) * (y - int(y)); };
        const float low = blend(int(x)), high = blend(min(int(x) + 1, columns - 1));
        masks[region[4] + at] = low + (high - low) * (x - int(x)) > 0;
    }
}
"""


def compiled(source: str, dtype: str, capability: int) -> bytes:
    header = f"{HEADERS[dtype]}\n" if dtype in HEADERS else ""
    return compile_source(f"{header}using T = {C_TYPES[dtype]};{source}", "frames", capability)


class Function:
    """A kernel that takes three pointers, and then ints and floats. The device's context must be current."""

    def __init__(self, source: str, dtype: str, device: cuda.Device) -> None:
        self._raw = load_function(compiled(source, dtype, device.capability), device)

    def __call__(self, grid: tuple[int, int], stream: int, *values: Any) -> None:
        numbers = [ctypes.c_float if isinstance(value, float) else ctypes.c_int for value in values[3:]]
        arguments = values, (*[ctypes.c_void_p] * 3, *numbers)
        cuda.check(cuda.driver().cuLaunchKernel(self._raw, *grid, 1, THREADS, 1, 1, 0, stream, arguments, 0))


def blocks(threads: int) -> int:
    return -(-threads // THREADS)
