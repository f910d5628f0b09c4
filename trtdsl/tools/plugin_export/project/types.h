// Types, shapes and fields, with no need of TensorRT's headers.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

namespace @name@_plugin {

enum class Type { Float32, Float16, Bfloat16, Int64, Int32, Int8, Char };

constexpr int kMaxRank = 8;

// `Size` is int64_t when the plugin runs, and an expression while the engine is built.
template <class Size>
struct ShapeOf {
    int rank = 0;
    Size at[kMaxRank] = {};

    Size operator[](int axis) const { return at[axis]; }
    Size count() const {
        Size product = 1;
        for (int axis = 0; axis < rank; ++axis) product = product * at[axis];
        return product;
    }
};
using Shape = ShapeOf<int64_t>;

inline int64_t floorDiv(int64_t a, int64_t b) { return b == 0 ? -1 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }
inline int64_t smaller(int64_t a, int64_t b) { return std::min(a, b); }
inline int64_t larger(int64_t a, int64_t b) { return std::max(a, b); }

template <class Element, int Length>
struct Array {
    Element at[Length];

    __host__ __device__ const Element& operator[](int index) const { return at[index]; }
};

// Where a field lies in `Fields`. One that is fixed was compiled in, so it takes only its default.
struct FieldInfo {
    const char* name;
    Type type;
    int length;
    size_t offset;
    bool fixed;
};

// What the kernel is given for one run. `form` is an index into kForms.
struct Call {
    int form;
    const Shape* in;
    const void* const* inputs;
    void* const* outputs;
    void* workspace;
    cudaStream_t stream;
};

}  // namespace @name@_plugin
