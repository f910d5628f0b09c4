// The mean of each channel over a sample's PIXELS. A block has LANES chunks of one sample.
constexpr int BLOCKS = ceil_div(WIDTH / 8, LANES), WARPS = THREADS / 32;

KERNEL(THREADS, 1) void kernel(ARGUMENTS a) {
    const int n = blockIdx.x / BLOCKS, chunk = blockIdx.x % BLOCKS * LANES + threadIdx.x % LANES;
    const Column column = Input::column(a, min(chunk, WIDTH / 8 - 1));
    constexpr int STEP = THREADS / LANES, BURST = ceil_div(PIXELS, STEP) < 8 ? ceil_div(PIXELS, STEP) : 8;
    float sums[8] = {};
    await_inputs();
    for (int p = threadIdx.x / LANES; p < PIXELS; p += BURST * STEP) {
        Words pixels[BURST] = {};
        UNROLL for (int i = 0; i < BURST; ++i)
            if (p + i * STEP < PIXELS) pixels[i] = load(address<Input>(a, column, n, p + i * STEP), 4);
        UNROLL for (int i = 0; i < BURST; ++i)
            UNROLL for (int j = 0; j < 8; ++j) sums[j] += element(pixels[i], j);
    }
    UNROLL for (int j = 0; j < 8; ++j) {
        UNROLL for (int mask = LANES; mask < 32; mask *= 2) sums[j] += shuffle_xor(sums[j], mask);
        if (threadIdx.x % 32 < LANES)
            in_shared<float>(0)[(threadIdx.x / 32 * LANES + threadIdx.x % 32) * 8 + j] = sums[j];
    }
    __syncthreads();
    const int channel = blockIdx.x % BLOCKS * LANES * 8 + threadIdx.x * 2;
    if (threadIdx.x >= LANES * 4 || channel >= WIDTH) return;
    float low = 0, high = 0;
    UNROLL for (int w = 0; w < WARPS; ++w) {
        const float* pair = in_shared<float>(0) + w * LANES * 8 + threadIdx.x * 2;
        low += pair[0], high += pair[1];
    }
    store(output(a, n, channel), {{pack(low * (1.f / PIXELS), high * (1.f / PIXELS))}}, 1);
}
