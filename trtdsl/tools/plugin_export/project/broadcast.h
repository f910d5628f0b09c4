// The shapes of an element-wise kernel's tensors, which broadcast as in numpy.
#pragma once

#include "types.h"

namespace @name@_plugin {

template <class Size>
ShapeOf<Size> broadcast(const ShapeOf<Size>* in, int count) {
    ShapeOf<Size> out = *std::max_element(in, in + count, [](auto& a, auto& b) { return a.rank < b.rank; });
    for (int i = 0; count > 1 && i < count; ++i) {
        for (int axis = 0; axis < in[i].rank; ++axis) {
            Size& size = out.at[out.rank - in[i].rank + axis];
            size = larger(size, in[i][axis]) * smaller(smaller(size, in[i][axis]), 1);  // 0 and 1 give 0
        }
    }
    return out;
}

inline bool canBroadcast(const Shape* in, int count) {
    const Shape out = broadcast(in, count);
    for (int i = 0; i < count; ++i)
        for (int axis = 0; axis < in[i].rank; ++axis)
            if (in[i][axis] != 1 && in[i][axis] != out[out.rank - in[i].rank + axis]) return false;
    return true;
}

// Where a tensor's elements lie, by the output's coordinates.
struct Place {
    void* data;
    int64_t stride[kMaxRank];  // 0 along an axis that is broadcast
    bool packed;               // whether it has the output's shape, and is aligned for vectors
    float scale;               // of INT8 values
};

inline Place place(const void* data, const Shape& own, const Shape& out, float scale = 1) {
    Place found{const_cast<void*>(data), {}, own.count() == out.count() && uintptr_t(data) % 32 == 0, scale};
    int64_t step = 1;
    for (int axis = own.rank - 1; axis >= 0; step *= own[axis--])
        found.stride[out.rank - own.rank + axis] = own[axis] == 1 ? 0 : step;
    return found;
}

}  // namespace @name@_plugin
