// Starting a kernel, within CUDA's limits.
#pragma once

#include <initializer_list>

#include "types.h"

namespace @name@_plugin {

struct Launch {
    int64_t grid[3], block[3], shared;
    bool cooperative;  // whether the kernel synchronizes its whole grid
};

inline bool fitInts(std::initializer_list<int64_t> sizes) {
    return std::all_of(sizes.begin(), sizes.end(), [](int64_t size) { return size == int32_t(size); });
}

// Returns why it failed, or null.
inline const char* start(const void* kernel, const Launch& launch, void** arguments, cudaStream_t stream) {
    const int64_t *g = launch.grid, *b = launch.block;
    if (std::min({g[0], g[1], g[2], b[0], b[1], b[2]}) < 1) return "the launch has no threads";
    if (!fitInts({g[0], g[1], g[2], b[0], b[1], b[2], launch.shared})) return "the launch is too large";
    cudaError_t status = cudaSuccess;
    if (launch.shared) {  // beyond 48 KiB, with its static share, a kernel has to ask
        cudaFuncAttributes own;
        status = cudaFuncGetAttributes(&own, kernel);
        if (status == cudaSuccess && launch.shared > own.maxDynamicSharedSizeBytes)
            status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(launch.shared));
    }
    const dim3 grid(g[0], g[1], g[2]), block(b[0], b[1], b[2]);
    if (status == cudaSuccess)
        status = launch.cooperative ? cudaLaunchCooperativeKernel(kernel, grid, block, arguments, launch.shared, stream)
                                    : cudaLaunchKernel(kernel, grid, block, arguments, launch.shared, stream);
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace @name@_plugin
