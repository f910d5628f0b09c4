// The kernel of @name@ in each of its forms, and how it is launched.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cfloat>
#include <climits>
#include <cmath>
@includes@
#include "launch.cuh"
#include "node.h"

namespace @name@_plugin {

@namespaces@

const char* refusal(int form, const Shape* in, const Fields& fields) {
@refusals@
    return nullptr;
}

int64_t workspaceSize(int form, const Shape* in, const Fields& fields) {
@workspace@
}

const char* run(const Call& call, const Fields& fields) {
    const void* const kernels[] = {@kernels@};
    const int form = call.form;
    const Shape* in = call.in;
@run@
}

}  // namespace @name@_plugin
