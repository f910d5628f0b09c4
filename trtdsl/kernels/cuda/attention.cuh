// softmax(Q Kᵀ * SCALE + bias) V, with float32 scores, on heads that lie where their linear layer left them.
// A warp has 16 queries of one head, and goes through the keys 64 at a time with a running maximum and sum.
constexpr int BM = THREADS / 2, TILES = ceil_div(KEYS, 64), BLOCKS = ceil_div(QUERIES, BM);
constexpr int K_PITCH = DK * 2 + 16, V_PITCH = DV * 2 + 16;  // the padding spreads 8 rows over all banks
constexpr int STAGE = 64 * (K_PITCH + V_PITCH), AHEAD = STAGES < TILES ? STAGES - 1 : TILES;

template <class Operand, int ROWS, int D, int LENGTH>
DEVICE void copy_rows(const Arguments& a, u32 to, int n, int head, int first) {
    UNROLL for (int i = 0; i < ROWS * D / 8; i += THREADS) {
        const int row = (i + threadIdx.x) / (D / 8), chunk = (i + threadIdx.x) % (D / 8);
        if (ROWS * D / 8 % THREADS && row >= ROWS) break;
        const T* from = address<Operand>(a, n, head * LENGTH + min(first + row, LENGTH - 1), chunk * 8);
        copy_async<false>(to + row * (D * 2 + 16) + chunk * 16, from, first + row < LENGTH);
    }
}

DEVICE float across_quad(float value, bool largest) {
    UNROLL for (int mask = 1; mask < 4; mask *= 2) {
        const float other = shuffle_xor(value, mask);
        value = largest ? fmaxf(value, other) : value + other;
    }
    return value;
}

KERNEL(THREADS, RESIDENT) void kernel(ARGUMENTS a) {
    const int lane = threadIdx.x % 32, top = blockIdx.x % BLOCKS * BM, own = threadIdx.x / 32 * 16;
    const int head = blockIdx.x / BLOCKS % HEADS, n = blockIdx.x / BLOCKS / HEADS;
    const u32 base = shared_base(), queries = base + STAGES * STAGE;
    auto copy_tile = [&](int t) {
        copy_rows<Keys, 64, DK, KEYS>(a, base + t % STAGES * STAGE, n, head, t * 64);
        copy_rows<Values, 64, DV, KEYS>(a, base + t % STAGES * STAGE + 64 * K_PITCH, n, head, t * 64);
    };
    auto query = [&](int half) { return top + own + half * 8 + lane / 4; };
    await_inputs();
    copy_rows<Queries, BM, DK, QUERIES>(a, queries, n, head, top);
    UNROLL for (int t = 0; t < AHEAD; ++t) copy_tile(t), commit_copies();

    float sums[DV / 8][4] = {}, peaks[2] = {-3e38f, -3e38f}, totals[2] = {}, gains[2];
    UNROLL for (int half = 0; half < 2; ++half) gains[half] = Gain::at(a, n, head, min(query(half), QUERIES - 1), 0);
    Words q[DK / 16];
    auto attend = [&](int t, int keys) {  // `keys` is a constant: 64, or what is left for the last tile
        const u32 k_tile = base + t % STAGES * STAGE, v_tile = k_tile + 64 * K_PITCH;
        const int groups = ceil_div(keys, 16);
        float scores[8][4] = {}, biases[8][4];
        auto each = [&](auto work) {
            UP_TO(j, 2 * groups, 1, 8)
                UNROLL for (int e = 0; e < 4; ++e) work(j, e, j * 8 + lane % 4 * 2 + e % 2);
        };
        each([&](int j, int e, int key) {
            const bool real = j * 8 + 8 <= keys || key < keys;
            biases[j][e] = real ? Bias::at(a, n, head, min(query(e / 2), QUERIES - 1), t * 64 + key) : -INFINITE;
        });
        await_copies<AHEAD - 1>();
        __syncthreads();
        if (AHEAD < TILES && t + AHEAD < TILES) copy_tile(t + AHEAD);
        commit_copies();
        if (top + own >= QUERIES) return;
        if (t == 0)
            UNROLL for (int d = 0; d < DK / 16; ++d)
                q[d] = load_matrices<false>(queries + (own + lane % 16) * K_PITCH + d * 32 + lane / 16 * 16);
        UNROLL for (int d = 0; d < DK / 16; ++d)
            UP_TO(j, groups, 1, 4) {
                const int row = j * 16 + lane / 16 * 8 + lane % 8;
                const Words k = load_matrices<false>(k_tile + row * K_PITCH + d * 32 + lane / 8 % 2 * 16);
                mma(scores[2 * j], q[d], k.w[0], k.w[1]), mma(scores[2 * j + 1], q[d], k.w[2], k.w[3]);
            }
        float highest[2] = {peaks[0], peaks[1]};
        each([&](int j, int e, int) {
            scores[j][e] = fmaf(scores[j][e], SCALE, biases[j][e]);
            highest[e / 2] = fmaxf(highest[e / 2], scores[j][e]);
        });
        UNROLL for (int half = 0; half < 2; ++half) {
            highest[half] = across_quad(highest[half], true);
            const float shrink = quick_exp2((peaks[half] - highest[half]) * LOG2E);
            peaks[half] = highest[half], totals[half] *= shrink;
            UNROLL for (int d = 0; d < DV / 8; ++d) sums[d][2 * half] *= shrink, sums[d][2 * half + 1] *= shrink;
        }
        each([&](int j, int e, int) {
            totals[e / 2] += scores[j][e] = quick_exp2((scores[j][e] - peaks[e / 2]) * LOG2E);
        });
        UP_TO(j, groups, 1, 4) {
            const float *s = scores[2 * j], *r = scores[2 * j + 1];
            const Words weights = {{pack(s[0], s[1]), pack(s[2], s[3]), pack(r[0], r[1]), pack(r[2], r[3])}};
            UNROLL for (int d = 0; d < DV / 16; ++d) {
                const Words v = load_matrices<true>(v_tile + (j * 16 + lane % 16) * V_PITCH + d * 32 + lane / 16 * 16);
                mma(sums[2 * d], weights, v.w[0], v.w[1]), mma(sums[2 * d + 1], weights, v.w[2], v.w[3]);
            }
        }
    };
    _Pragma("unroll 1") for (int t = 0; t < KEYS / 64; ++t) attend(t, 64);
    if (KEYS % 64) attend(KEYS / 64, KEYS % 64);
    if (top + own >= QUERIES) return;

    UNROLL for (int half = 0; half < 2; ++half) {
        const float factor = gains[half] / across_quad(totals[half], false);
        if (query(half) >= QUERIES) continue;
        T* row = output(a, (n * QUERIES + query(half)) * HEADS + head, lane % 4 * 2);
        UNROLL for (int d = 0; d < DV / 8; ++d)
            store(row + d * 8, {{pack(sums[d][2 * half] * factor, sums[d][2 * half + 1] * factor)}}, 1);
    }
}
