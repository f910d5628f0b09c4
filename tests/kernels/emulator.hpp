// primitives.cuh for a CPU. Each thread is a coroutine. Asynchronous work is done as late as the GPU may do it, and
// shared memory starts as NaN, so that a missing wait gives a wrong result.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <ucontext.h>
#include <utility>
#include <vector>

#define DEVICE inline
#define KERNEL(threads, blocks)
#define ARGUMENTS const Arguments
#define CLUSTER(blocks)
using std::max, std::min;

struct Dim { unsigned x, y; };
struct Barrier { int waiting = 0, generation = 0; };
struct Warp { Barrier barrier; u32 values[32][6]; };
struct Block { std::vector<Words> memory; Barrier barriers[16]; Warp warps[32]; };
struct Queue {
    std::deque<std::vector<std::function<void()>>> groups{1};
    void commit() { groups.emplace_back(); }
    void await(size_t left) {
        for (; groups.size() > left + 1; groups.pop_front())
            for (auto& work : groups.front()) work();
    }
};
struct Thread { ucontext_t context; unsigned index, rank; Queue copies, products; bool ended = false; };

static Dim threadIdx, blockIdx, gridDim;
static char* shared_memory;
static int thread_count, shared_size;
static long progress;
static bool out_of_bounds;
static Thread* current;
static ucontext_t scheduler;
static std::vector<Block> blocks;
static Barrier cluster;

inline void meet(Barrier& barrier, int count) {
    const int generation = barrier.generation;
    ++progress;
    if (++barrier.waiting == count) barrier.waiting = 0, ++barrier.generation;
    while (barrier.generation == generation) swapcontext(&current->context, &scheduler);
}

inline float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
inline u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
template <class E> E __ldg(const E* at) { return *at; }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }

inline float unpack(u32 word, int half) {
    const T bits = word >> 16 * half;
    return BF16 ? __uint_as_float(u32(bits) << 16) : float(__builtin_bit_cast(_Float16, bits));
}
inline u32 rounded(float x) {
    const u32 bits = __float_as_uint(x);
    return BF16 ? (x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16) : __builtin_bit_cast(T, _Float16(x));
}
inline u32 pack(float low, float high) { return rounded(low) | rounded(high) << 16; }
inline float larger(float a, float b) { return a != a || a > b ? a : b; }
inline float smaller(float a, float b) { return a != a || a < b ? a : b; }
inline u32 larger_pair(u32 a, u32 b) {
    return pack(larger(unpack(a, 0), unpack(b, 0)), larger(unpack(a, 1), unpack(b, 1)));
}
inline float quick_tanh(float x) { return std::tanh(x); }
inline float quick_exp2(float x) { return std::exp2(x); }
inline float reciprocal(float x) { return 1 / x; }
template <class E> void pin(E&) {}
inline void await_inputs() {}

inline u32 shared_base() { return 1024; }
inline char* shared_at(u32 address, int rank = current->rank) {
    const bool inside = address >= 1024 && address - 1024 < shared_size;
    out_of_bounds |= !inside;
    return (char*)blocks[rank].memory.data() + (inside ? address - 1024 : 0);
}
inline void barrier(int id, int threads) { meet(blocks[current->rank].barriers[id], threads); }
inline void __syncthreads() { barrier(0, thread_count); }
template <bool> void cluster_barrier() { meet(cluster, thread_count * blocks.size()); }
inline Words load_from_block(u32 address, int rank) { return *(Words*)shared_at(address, rank); }

template <bool> void copy_async(u32 to, const void* from, bool inside) {
    out_of_bounds |= to % 16 || u64(from) % 16;
    memset(shared_at(to), 0xff, 16);
    current->copies.groups.back().push_back([=] {
        inside ? memcpy(shared_at(to), from, 16) : memset(shared_at(to), 0, 16);
    });
}
inline void commit_copies() { current->copies.commit(); }
template <int LEFT> void await_copies() { current->copies.await(LEFT); }

// `work` sees what each lane of the warp has given.
template <class Work> void exchange(std::initializer_list<u32> given, Work work) {
    Warp& warp = blocks[current->rank].warps[threadIdx.x / 32];
    std::copy(given.begin(), given.end(), warp.values[threadIdx.x % 32]);
    meet(warp.barrier, 32);
    work(warp.values, threadIdx.x % 32);
    meet(warp.barrier, 32);
}

inline float shuffle_xor(float value, int mask) {
    exchange({__float_as_uint(value)}, [&](auto& all, int lane) { value = __uint_as_float(all[lane ^ mask][0]); });
    return value;
}

template <bool TRANSPOSED> Words load_matrices(u32 address) {
    Words v = {};
    exchange({address}, [&](auto& all, int lane) {
        for (int i = 0; i < 8; ++i) {
            const int row = lane / 4, column = lane % 4 * 2 + i % 2;
            const T* line = (T*)shared_at(all[i / 2 * 8 + (TRANSPOSED ? column : row)][0]);
            v.w[i / 2] |= u32(line[TRANSPOSED ? row : column]) << i % 2 * 16;
        }
    });
    return v;
}

inline void mma(float* c, Words a, u32 b0, u32 b1) {
    exchange({a.w[0], a.w[1], a.w[2], a.w[3], b0, b1}, [&](auto& all, int lane) {
        for (int i = 0; i < 4; ++i)
            for (int k = 0; k < 16; ++k) {
                const u32 left = all[lane / 4 * 4 + k % 8 / 2][k / 8 * 2 + i / 2];
                c[i] += unpack(left, k % 2) * unpack(all[(lane % 4 * 2 + i % 2) * 4 + k % 8 / 2][4 + k / 8], k % 2);
            }
    });
}

#if WGMMA
inline float described(u64 matrix, int row, int k) {
    const u32 start = matrix % 0x4000 * 16, across = (matrix >> 16) % 0x4000 * 16, down = (matrix >> 32) % 0x4000 * 16;
    const u32 pitch = matrix >> 62 ? 256 >> (matrix >> 62) : 16;
    const u32 plain = start + row / 8 * down + row % 8 * pitch + k / 8 * (pitch > 16 ? 16 : across) + k % 8 * 2;
    return unpack(*(T*)shared_at(plain ^ (plain >> 3 & (pitch - 16))), 0);
}
template <int SUMS, class Left> void multiply_later(float (&c)[SUMS], Left left, u64 b) {
    const int column = threadIdx.x % 4 * 2;
    current->products.groups.back().push_back([=, &c] {
        for (int i = 0; i < SUMS; ++i)
            for (int k = 0; k < 16; ++k) c[i] += left(i / 2 % 2, k) * described(b, column + i / 4 * 8 + i % 2, k);
    });
}
template <int SUMS> void wgmma(float (&c)[SUMS], u64 a, u64 b) {
    const int row = threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
    multiply_later(c, [=](int half, int k) { return described(a, row + half * 8, k); }, b);
}
template <int SUMS> void wgmma(float (&c)[SUMS], Words a, u64 b) {
    std::array<float, 32> rows;
    exchange({a.w[0], a.w[1], a.w[2], a.w[3]}, [&](auto& all, int lane) {
        for (int i = 0; i < 32; ++i) rows[i] = unpack(all[lane / 4 * 4 + i % 8 / 2][i % 16 / 8 * 2 + i / 16], i % 2);
    });
    multiply_later(c, [=](int half, int k) { return rows[half * 16 + k]; }, b);
}
inline void publish_to_products() {}
inline void begin_products() {}
inline void commit_products() { current->products.commit(); }
template <int LEFT> void await_products() { current->products.await(LEFT); }
#endif

void kernel(ARGUMENTS);
static Arguments arguments;

// It returns 1 for a deadlock, and 2 for an access beyond shared memory or a misaligned copy.
extern "C" int launch(const Arguments* given, int width, int height, int ranks, int threads, int shared) {
    constexpr int STACK = 1 << 16;
    std::unique_ptr<char[]> stacks(new char[u64(STACK) * ranks * threads]);
    arguments = *given, gridDim = {u32(width), u32(height)}, thread_count = threads, shared_size = shared;
    for (unsigned id = 0; id < width * height / ranks; ++id) {
        blocks.assign(ranks, Block{std::vector<Words>(shared / 16 + 1, {{~0u, ~0u, ~0u, ~0u}})});
        std::vector<Thread> all(ranks * threads);
        for (unsigned i = 0; i < all.size(); ++i) {
            all[i].index = i % threads, all[i].rank = i / threads;
            getcontext(&all[i].context);
            all[i].context.uc_stack = {stacks.get() + u64(i) * STACK, 0, STACK}, all[i].context.uc_link = &scheduler;
            makecontext(&all[i].context, [] { kernel(arguments), current->ended = true, ++progress; }, 0);
        }
        for (long before = -1; std::exchange(before, progress) != progress;)
            for (Thread& thread : all) {
                if (thread.ended) continue;
                current = &thread, threadIdx = {thread.index, 0},
                    blockIdx = {id % width, id / width * ranks + thread.rank};
                shared_memory = (char*)blocks[thread.rank].memory.data();
                swapcontext(&scheduler, &thread.context);
            }
        if (!std::all_of(all.begin(), all.end(), [](Thread& thread) { return thread.ended; })) return 1;
    }
    return 2 * std::exchange(out_of_bounds, false);
}
