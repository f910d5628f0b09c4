// primitives.cuh for a CPU. Every kernel is compiled with this, so it includes nothing: the rest is in emulator.cpp.
#define DEVICE inline
#define KERNEL(threads, blocks)
#define ARGUMENTS const Arguments
#define CLUSTER(blocks)

struct Dim { unsigned x, y; };
extern Dim threadIdx, blockIdx, gridDim;
extern char* shared_memory;

extern "C" float erff(float), expf(float), exp2f(float), expm1f(float), fabsf(float), log1pf(float), sqrtf(float),
    tanhf(float), fmaxf(float, float), fminf(float, float), fmaf(float, float, float);
template <class E> constexpr E min(E a, E b) { return b < a ? b : a; }
template <class E> constexpr E max(E a, E b) { return a < b ? b : a; }
inline float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
inline u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
template <class E> E __ldg(const E* at) { return *at; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float quick_tanh(float x) { return tanhf(x); }
inline float quick_exp2(float x) { return exp2f(x); }
inline float reciprocal(float x) { return 1 / x; }
template <class E> void pin(E&) {}
inline void await_inputs() {}
inline u32 shared_base() { return 1024; }

float unpack(u32 word, int half), larger(float, float), smaller(float, float), shuffle_xor(float, int mask);
u32 rounded(float), pack(float low, float high), larger_pair(u32, u32);
void barrier(int id, int threads), __syncthreads(), meet_cluster();
void copy_later(u32 to, const void* from, bool inside), commit_copies(), finish_copies(int left);
void mma(float* c, Words a, u32 b0, u32 b1);
void multiply(float* c, int sums, u64 a, u64 b), multiply(float* c, int sums, Words a, u64 b), finish_products(int left);
Words load_from_block(u32 address, int rank), matrices_at(u32 address, bool transposed);

template <bool> void cluster_barrier() { meet_cluster(); }
template <bool> void copy_async(u32 to, const void* from, bool inside) { copy_later(to, from, inside); }
template <int LEFT> void await_copies() { finish_copies(LEFT); }
template <bool TRANSPOSED> Words load_matrices(u32 address) { return matrices_at(address, TRANSPOSED); }

#if WGMMA
template <int SUMS, class Left> void wgmma(float (&c)[SUMS], Left a, u64 b) { multiply(c, SUMS, a, b); }
inline void publish_to_products() {}
inline void begin_products() {}
void commit_products();
template <int LEFT> void await_products() { finish_products(LEFT); }
#endif
