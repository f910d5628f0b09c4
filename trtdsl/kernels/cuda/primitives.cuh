// The GPU's own instructions. No header is included, since one would take longer to compile than a kernel.
#define DEVICE __device__ __forceinline__
#define KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks)
#define ARGUMENTS const __grid_constant__ Arguments
#define CLUSTER(blocks) __cluster_dims__(1, blocks, 1)
#if BF16
#define TYPE "bf16"
#else
#define TYPE "f16"
#endif

extern __shared__ __align__(1024) char shared_memory[];

DEVICE u32 shared_base() { return u32(__cvta_generic_to_shared(shared_memory)); }

// A kernel starts while the one before it still runs. It touches no activations until this returns.
DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

DEVICE void barrier(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
template <bool PUBLISHING> DEVICE void cluster_barrier() {
    if (PUBLISHING) asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
    else asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}
DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

// It copies 16 bytes, or writes zeros. What other threads of the block will read again goes through the L1 cache.
template <bool CACHED> DEVICE void copy_async(u32 to, const void* from, bool inside) {
    const int size = inside ? 16 : 0;
    if (CACHED) asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(size));
    else asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(size));
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int LEFT> DEVICE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory"); }

DEVICE Words load_from_block(u32 address, int rank) {
    Words v;
    asm volatile("{.reg .b32 a; mapa.shared::cluster.u32 a, %4, %5; ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [a];}"
                 : "=r"(v.w[0]), "=r"(v.w[1]), "=r"(v.w[2]), "=r"(v.w[3]) : "r"(address), "r"(rank));
    return v;
}

template <bool TRANSPOSED> DEVICE Words load_matrices(u32 address) {
    Words v;
    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v.w[0]), "=r"(v.w[1]), "=r"(v.w[2]), "=r"(v.w[3]) : "r"(address));
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v.w[0]), "=r"(v.w[1]), "=r"(v.w[2]), "=r"(v.w[3]) : "r"(address));
    return v;
}

DEVICE void mma(float* c, Words a, u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a.w[0]), "r"(a.w[1]), "r"(a.w[2]), "r"(a.w[3]), "r"(b0), "r"(b1));
}

#if WGMMA
// The left side comes from shared memory, or from registers.
#define WGMMA_INTO(columns) "wgmma.mma_async.sync.aligned.m64n" columns "k16.f32." TYPE "." TYPE
template <int SUMS> DEVICE void wgmma(float (&c)[SUMS], u64 a, u64 b) {
    asm volatile(WGMMA_INTO(SHARED_N) SHARED_OPERANDS ", 1, 1, 1, 0, 0;" : SHARED_SUMS : "l"(a), "l"(b));
}
template <int SUMS> DEVICE void wgmma(float (&c)[SUMS], Words a, u64 b) {
    asm volatile(WGMMA_INTO(HELD_N) HELD_OPERANDS ", 1, 1, 1, 0;"
                 : HELD_SUMS : "r"(a.w[0]), "r"(a.w[1]), "r"(a.w[2]), "r"(a.w[3]), "l"(b));
}
DEVICE void publish_to_products() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int LEFT> DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory");
}
#endif

// The compiler moves no use of this register past here.
DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
DEVICE void pin(u32& value) { asm volatile("" : "+r"(value)::"memory"); }

DEVICE u32 pack(float low, float high) {
    u32 word;
    asm("cvt.rn." TYPE "x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
    return word;
}

DEVICE float unpack(u32 word, int half) {
#if BF16
    return __uint_as_float(half ? word & 0xffff0000u : word << 16);
#else
    float value;
    if (half) asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, h;}" : "=f"(value) : "r"(word));
    else asm("{.reg .f16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, l;}" : "=f"(value) : "r"(word));
    return value;
#endif
}

// These three keep a NaN, as torch's do.
DEVICE float larger(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEVICE float smaller(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEVICE u32 larger_pair(u32 a, u32 b) { asm("max.NaN." TYPE "x2 %0, %0, %1;" : "+r"(a) : "r"(b)); return a; }

DEVICE float quick_tanh(float x) { asm("tanh.approx.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE float quick_exp2(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE float reciprocal(float x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
