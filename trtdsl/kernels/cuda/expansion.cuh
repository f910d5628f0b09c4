// The first two thirds of an inverted residual: a 1×1 convolution, whose wide result stays in shared memory, and a
// depthwise one. A block makes BH by BW pixels of BN channels, and for that expands the patch under them.
constexpr int PATCH_H = (BH - 1) * SY + KH, PATCH_W = (BW - 1) * SX + KW, PIXELS = PATCH_H * PATCH_W;
constexpr int ACROSS = ceil_div(OW, BW), DOWN = ceil_div(OH, BH), TILES = ceil_div(WIDTH, BN);
using Wide = Tile<BN, Middle>;
constexpr int STEPS = ceil_div(CHUNKS, 2), LANES = BN / (2 * WORDS);

KERNEL(THREADS, RESIDENT) void kernel(ARGUMENTS a) {
    const int first = blockIdx.x % TILES * BN, t = blockIdx.x / TILES, n = quotient(t, ACROSS * DOWN);
    const int top = modulo(quotient(t, ACROSS), DOWN) * BH, side = modulo(t, ACROSS) * BW;
    const u32 base = shared_base();
    auto source = [&](int pixel) {  // its row in the input, or -1 for padding
        const int y = top * SY - TOP + quotient(pixel, PATCH_W), x = side * SX - SIDE + modulo(pixel, PATCH_W);
        return u32(y) < IH && u32(x) < IW ? y * IW + x : -1;
    };
    for (int i = threadIdx.x; i < STEPS * BN * 2; i += THREADS)
        copy_async<false>(base + i * 16, constant<Words>(a, WEIGHTS) + first * STEPS * 2 + i, true);
    Wide::share_vectors(a, VECTORS_AT, first);
    const int channel = modulo(threadIdx.x, LANES) * 2 * WORDS, chunk = modulo(threadIdx.x, STORED);
    const Stencil stencil(a, min(first + channel, WIDTH - 2 * WORDS));
    const Column column = Input::column(a, min(chunk, CHUNKS - 1));
    await_inputs();

    if (threadIdx.x < THREADS / STORED * STORED)
        _Pragma("unroll 4") for (int i = quotient(threadIdx.x, STORED); i < PIXELS; i += THREADS / STORED) {
            const int p = chunk < CHUNKS ? source(i) : -1;
            copy_async<CHUNKS % 2>(in_planes(base + PATCH_AT, chunk, i).at(0, 0),
                address<Input>(a, column, n, max(p, 0)), p >= 0);
        }
    commit_copies();
    await_copies<0>();
    publish_to_products();
    __syncthreads();

    _Pragma("unroll 1") for (int slab = threadIdx.x / 128; slab < ceil_div(PIXELS, 64); slab += THREADS / 128) {
        Wide tile;
        tile.clear();
        begin_products();
        UNROLL for (int k = 0; k < STEPS; ++k)
            tile.multiply([&](int) { return in_planes(base + PATCH_AT, 2 * k, slab * 64); }, base + k * BN * 32);
        commit_products();
        const int pixel = slab * 64 + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
        const bool inside[] = {source(pixel) >= 0, source(pixel + 8) >= 0};
        await_products<0>();
        tile.pin_sums();
        UNROLL for (int u = 0; u < Wide::UNITS; ++u) {
            const Terms<Middle> terms = Wide::terms(u, VECTORS_AT);
            UNROLL for (int half = 0; half < 2; ++half) {
                Words result = tile.result(terms, 0, half, u);
                UNROLL for (int i = 0; i < 4; ++i) result.w[i] = inside[half] ? result.w[i] : 0;
                T* to = in_shared<T>(WIDE_AT + (pixel + half * 8) * PITCH) + Wide::channel(u);
                if (pixel + half * 8 < PIXELS) store(to, result, Wide::words(u));
            }
        }
    }
    __syncthreads();

    if (threadIdx.x >= THREADS / LANES * LANES || first + channel >= WIDTH) return;
    _Pragma("unroll 1") for (int i = quotient(threadIdx.x, LANES); i < BH / TH * (BW / TW); i += THREADS / LANES) {
        const int y = quotient(i, BW / TW) * TH, x = modulo(i, BW / TW) * TW;
        if (top + y >= OH || side + x >= OW) continue;
        const char* corner = in_shared<char>(WIDE_AT + (y * SY * PATCH_W + x * SX) * PITCH + channel * 2);
        stencil.run(a, n, top + y, side + x, [&](int py, int px, Words& pixel) {
            pixel = load(corner + (py * PATCH_W + px) * PITCH, WORDS);
        });
    }
}
