// What all emulated kernels share. Each thread is a coroutine. Asynchronous work is done as late as the GPU may do it,
// and shared memory starts as NaN, so that a missing wait gives a wrong result.
#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <ucontext.h>
#include <utility>
#include <vector>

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

Dim threadIdx, blockIdx, gridDim;
char* shared_memory;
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

float unpack(u32 word, int half) {
    const T bits = word >> 16 * half;
    return BF16 ? __uint_as_float(u32(bits) << 16) : float(__builtin_bit_cast(_Float16, bits));
}
u32 rounded(float x) {
    const u32 bits = __float_as_uint(x);
    return BF16 ? (x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16) : __builtin_bit_cast(T, _Float16(x));
}
u32 pack(float low, float high) { return rounded(low) | rounded(high) << 16; }
float larger(float a, float b) { return a != a || a > b ? a : b; }
float smaller(float a, float b) { return a != a || a < b ? a : b; }
u32 larger_pair(u32 a, u32 b) {
    return pack(larger(unpack(a, 0), unpack(b, 0)), larger(unpack(a, 1), unpack(b, 1)));
}

inline char* shared_at(u32 address, int rank = current->rank) {
    const bool inside = address >= 1024 && address - 1024 < shared_size;
    out_of_bounds |= !inside;
    return (char*)blocks[rank].memory.data() + (inside ? address - 1024 : 0);
}
void barrier(int id, int threads) { meet(blocks[current->rank].barriers[id], threads); }
void __syncthreads() { barrier(0, thread_count); }
void meet_cluster() { meet(cluster, thread_count * blocks.size()); }
Words load_from_block(u32 address, int rank) { return *(Words*)shared_at(address, rank); }

void copy_later(u32 to, const void* from, bool inside) {
    out_of_bounds |= to % 16 || u64(from) % 16;
    memset(shared_at(to), 0xff, 16);
    current->copies.groups.back().push_back([=] {
        inside ? memcpy(shared_at(to), from, 16) : memset(shared_at(to), 0, 16);
    });
}
void commit_copies() { current->copies.commit(); }
void finish_copies(int left) { current->copies.await(left); }

// `work` sees what each lane of the warp has given.
template <class Work> void exchange(std::initializer_list<u32> given, Work work) {
    Warp& warp = blocks[current->rank].warps[threadIdx.x / 32];
    std::copy(given.begin(), given.end(), warp.values[threadIdx.x % 32]);
    meet(warp.barrier, 32);
    work(warp.values, threadIdx.x % 32);
    meet(warp.barrier, 32);
}

float shuffle_xor(float value, int mask) {
    exchange({__float_as_uint(value)}, [&](auto& all, int lane) { value = __uint_as_float(all[lane ^ mask][0]); });
    return value;
}

Words matrices_at(u32 address, bool transposed) {
    Words v = {};
    exchange({address}, [&](auto& all, int lane) {
        for (int i = 0; i < 8; ++i) {
            const int row = lane / 4, column = lane % 4 * 2 + i % 2;
            const T* line = (T*)shared_at(all[i / 2 * 8 + (transposed ? column : row)][0]);
            v.w[i / 2] |= u32(line[transposed ? row : column]) << i % 2 * 16;
        }
    });
    return v;
}

void mma(float* c, Words a, u32 b0, u32 b1) {
    exchange({a.w[0], a.w[1], a.w[2], a.w[3], b0, b1}, [&](auto& all, int lane) {
        for (int i = 0; i < 4; ++i)
            for (int k = 0; k < 16; ++k) {
                const u32 left = all[lane / 4 * 4 + k % 8 / 2][k / 8 * 2 + i / 2];
                c[i] += unpack(left, k % 2) * unpack(all[(lane % 4 * 2 + i % 2) * 4 + k % 8 / 2][4 + k / 8], k % 2);
            }
    });
}

inline float described(u64 matrix, int row, int k) {
    const u32 start = matrix % 0x4000 * 16, across = (matrix >> 16) % 0x4000 * 16, down = (matrix >> 32) % 0x4000 * 16;
    const u32 pitch = matrix >> 62 ? 256 >> (matrix >> 62) : 16;
    const u32 plain = start + row / 8 * down + row % 8 * pitch + k / 8 * (pitch > 16 ? 16 : across) + k % 8 * 2;
    return unpack(*(T*)shared_at(plain ^ (plain >> 3 & (pitch - 16))), 0);
}
template <class Left> void multiply_later(float* c, int sums, Left left, u64 b) {
    const int column = threadIdx.x % 4 * 2;
    current->products.groups.back().push_back([=] {
        for (int i = 0; i < sums; ++i)
            for (int k = 0; k < 16; ++k) c[i] += left(i / 2 % 2, k) * described(b, column + i / 4 * 8 + i % 2, k);
    });
}
void multiply(float* c, int sums, u64 a, u64 b) {
    const int row = threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
    multiply_later(c, sums, [=](int half, int k) { return described(a, row + half * 8, k); }, b);
}
void multiply(float* c, int sums, Words a, u64 b) {
    std::array<float, 32> rows;
    exchange({a.w[0], a.w[1], a.w[2], a.w[3]}, [&](auto& all, int lane) {
        for (int i = 0; i < 32; ++i) rows[i] = unpack(all[lane / 4 * 4 + i % 8 / 2][i % 16 / 8 * 2 + i / 16], i % 2);
    });
    multiply_later(c, sums, [=](int half, int k) { return rows[half * 16 + k]; }, b);
}
void commit_products() { current->products.commit(); }
void finish_products(int left) { current->products.await(left); }

void enter(const void*);
static const void* arguments;

// It returns 1 for a deadlock, and 2 for an access beyond shared memory or a misaligned copy.
extern "C" int launch(const void* given, int width, int height, int ranks, int threads, int shared) {
    constexpr int STACK = 1 << 16;
    std::unique_ptr<char[]> stacks(new char[u64(STACK) * ranks * threads]);
    arguments = given, gridDim = {u32(width), u32(height)}, thread_count = threads, shared_size = shared;
    for (unsigned id = 0; id < width * height / ranks; ++id) {
        blocks.assign(ranks, Block{std::vector<Words>(shared / 16 + 1, {{~0u, ~0u, ~0u, ~0u}})});
        std::vector<Thread> all(ranks * threads);
        for (unsigned i = 0; i < all.size(); ++i) {
            all[i].index = i % threads, all[i].rank = i / threads;
            getcontext(&all[i].context);
            all[i].context.uc_stack = {stacks.get() + u64(i) * STACK, 0, STACK}, all[i].context.uc_link = &scheduler;
            makecontext(&all[i].context, [] { enter(arguments), current->ended = true, ++progress; }, 0);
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
