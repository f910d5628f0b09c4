// Loading and storing a thread's elements. `Stored` is a tensor's type, and `Work` the one that the code sees.
#pragma once

#include "broadcast.h"

namespace @name@_plugin {

constexpr int kLanes = 4;  // elements for each thread, moved as one vector

template <class Element>
struct alignas(sizeof(Element) * kLanes) Lanes {
    Element at[kLanes];
};

template <class Work, class Stored>
constexpr bool kIsQuantized = sizeof(Stored) == 1 && sizeof(Work) > 1;

template <class Work, class Stored>
__device__ Lanes<Work> load(const Place& from, const Shape& shape, int64_t first, int64_t count) {
    const Stored* data = static_cast<const Stored*>(from.data);
    Lanes<Stored> stored;
    if (from.packed && first + kLanes <= count) {
        stored = *reinterpret_cast<const Lanes<Stored>*>(data + first);
    } else {
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
            int64_t rest = first + lane < count ? first + lane : first, offset = 0;
#pragma unroll
            for (int axis = kMaxRank - 1; axis >= 0; --axis) {
                if (axis < shape.rank) offset += rest % shape.at[axis] * from.stride[axis], rest /= shape.at[axis];
            }
            stored.at[lane] = data[offset];
        }
    }
    Lanes<Work> values;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
        values.at[lane] = Work(stored.at[lane]);
        if constexpr (kIsQuantized<Work, Stored>) values.at[lane] *= from.scale;
    }
    return values;
}

template <class Stored, class Work>
__device__ void store(const Place& to, Lanes<Work> values, int64_t first, int64_t count) {
    Stored* data = static_cast<Stored*>(to.data) + first;
    Lanes<Stored> stored;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
        Work value = values.at[lane];
        if constexpr (kIsQuantized<Work, Stored>) value = fminf(fmaxf(rintf(value / to.scale), -128.f), 127.f);
        stored.at[lane] = Stored(value);
    }
    if (to.packed && first + kLanes <= count) {
        *reinterpret_cast<Lanes<Stored>*>(data) = stored;
    } else {
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane)
            if (first + lane < count) data[lane] = stored.at[lane];
    }
}

}  // namespace @name@_plugin
