// A convolution or a linear layer as a matrix product, whose rows go to shared memory 64 channels at a time.
//
// A block makes BM rows by BN channels. Where that gives too few blocks, the depth is cut into slices: one for each of
// the TEAMS of a block, and each of the RANKS of a cluster. Their sums are added in a fixed order.
constexpr int TEAM = THREADS / TEAMS, BM = TEAM / 2 * SLABS, SLICES = TEAMS * RANKS, LOADS = 4 * SLABS;
constexpr int DEPTH = KH * KW * CHUNKS, STEPS = DEPTH < 8 ? ceil_div(DEPTH, 2) : 4;
using Sums = Tile<BN, Epilogue>;
constexpr int UNITS = Sums::UNITS, LEFT = BM * 128, RIGHT = STEPS * BN * 32;
constexpr bool PADDED = TOP || SIDE || (OH - 1) * SY + (KH - 1) * DY >= IH || (OW - 1) * SX + (KW - 1) * DX >= IW;

KERNEL(THREADS, RESIDENT)
#if RANKS > 1
CLUSTER(RANKS)
#endif
void kernel(ARGUMENTS a) {
    const int thread = threadIdx.x % TEAM, team = threadIdx.x / TEAM, slice = blockIdx.y * TEAMS + team;
    const int first = blockIdx.x % ceil_div(WIDTH, BN) * BN, top = blockIdx.x / ceil_div(WIDTH, BN) * BM;
    const int rows = a.count * ROWS, ring = team * RING, start = slice * TILES;
    const u32 base = shared_base() + ring;
    const char* weights = a.constants + WEIGHTS + (u64(first / BN) * SLICES + slice) * TILES * RIGHT + thread * 16;

    auto copy_right = [&](int t, int stage) {
        const u32 to = base + stage * STAGE + (1 + Prologue::OPERANDS) * LEFT + thread * 16;
        UNROLL for (int i = 0; i < RIGHT; i += TEAM * 16)
            if (i + TEAM * 16 <= RIGHT || i + thread * 16 < RIGHT)
                copy_async<false>(to + i, weights + t * RIGHT + i, true);
    };
    UNROLL for (int t = 0; t < AHEAD; ++t) copy_right(t, t);
    Sums::share_vectors(a, VECTORS_AT, first);
    for (int i = threadIdx.x; i < Prologue::VECTORS * CHUNKS * 2; i += THREADS)
        copy_async<false>(shared_base() + FACTORS_AT + i * 16, constant<Words>(a, Prologue::AT) + i, true);
    if (TABULATED)
        for (int i = threadIdx.x; i < CHUNKS; i += THREADS) in_shared<Column>(COLUMNS_AT)[i] = Input::column(a, i);

    int ns[LOADS], ys[LOADS], xs[LOADS];
    UNROLL for (int i = 0; i < LOADS; ++i) {
        const int m = min(top + thread / 8 + i * (TEAM / 8), rows - 1), p = modulo(m, ROWS);
        ns[i] = quotient(m, ROWS), ys[i] = quotient(p, OW) * SY - TOP, xs[i] = modulo(p, OW) * SX - SIDE;
    }
    const int own = thread / 8 * 128 + (thread % 8 ^ thread / 8 % 8) * 16;
    auto copy_left = [&](int t, int stage) {
        const int k = (start + t) * 8 + thread % 8;
        const bool real = DEPTH == SLICES * TILES * 8 || k < DEPTH;
        if (STEPS < 4 && k >= 2 * STEPS) return;
        const int tap = KH * KW > 1 && real ? quotient(k, CHUNKS) : 0, chunk = real ? k - tap * CHUNKS : 0;
        const int dy = quotient(tap, KW) * DY, dx = modulo(tap, KW) * DX;
        const Column column = TABULATED ? in_shared<Column>(COLUMNS_AT)[chunk] : Input::column(a, chunk);
        UNROLL for (int i = 0; i < LOADS; ++i) {
            const int y = ys[i] + dy, x = xs[i] + dx;
            const bool inside = !PADDED || (u32(y) < IH && u32(x) < IW);
            const bool wanted = real && inside && top + thread / 8 + i * (TEAM / 8) < rows;
            const int p = inside ? y * IW + x : 0;
            const u32 to = base + stage * STAGE + own + i * TEAM * 16;
            copy_async<CACHED>(to, address<Input>(a, column, ns[i], p), wanted);
            UNROLL for (int j = 0; j < Prologue::OPERANDS; ++j)
                copy_async<true>(to + (j + 1) * LEFT, Prologue::operand(a, j, ns[i], p, chunk * 8), wanted);
        }
    };
    // Each thread changes the chunks that it copied itself, so no barrier is needed before.
    auto transform = [&](int t, int stage) {
        const int k = (start + t) * 8 + thread % 8;
        if (k >= DEPTH) return;
        Terms<Prologue> terms;
        terms.load_vectors(in_shared<float>(FACTORS_AT) + k * 8, CHUNKS * 8, 4);
        UNROLL for (int i = 0; i < LOADS; ++i) {
            Words *chunk = in_shared<Words>(ring + stage * STAGE + own + i * TEAM * 16), given = *chunk;
            Words operands[Prologue::OPERANDS + 1];
            float values[8];
            UNROLL for (int j = 0; j < Prologue::OPERANDS; ++j) operands[j] = chunk[(j + 1) * LEFT / 16];
            UNROLL for (int j = 0; j < 8; ++j) values[j] = element(given, j);
            *chunk = terms.apply(values, operands, 4);
        }
    };
    auto row_of = [&](int slab, int eighth, int row) {
        const int m = top + (thread / 128 * SLABS + slab) * 64 + eighth * 8 + row;
        return Row{quotient(m, ROWS), modulo(m, ROWS), m < rows};
    };
    auto owns = [&](int slab, int half, int u) {
        return SLICES == 1 || (((slab * UNITS + u) * 2 + half) * 4 + thread / 32) % SLICES == slice;
    };

    if (TABULATED || Prologue::VECTORS) {
        commit_copies();
        if (Prologue::VECTORS) await_copies<0>();
        __syncthreads();
    }
    await_inputs();
    UNROLL for (int t = 0; t < AHEAD; ++t) copy_left(t, t), commit_copies();
    Sums tile;
    if (EARLY) UNROLL for (int u = 0; u < UNITS; ++u) tile.fetch(a, u, first, row_of, owns);
    tile.clear();

    // With OVERLAP, one tile's products still run while the next are started, so a stage is refilled one turn later.
    _Pragma("unroll 1") for (int t = 0, stage = 0, refill = AHEAD % STAGES; t < TILES; ++t) {
        await_copies<AHEAD - 1>();
        if (Prologue::ACTIVE) transform(t, stage);
        publish_to_products();
        barrier(1 + team, TEAM);
        const u32 left = base + stage * STAGE + thread / 128 * SLABS * 8192;
        const u32 right = base + stage * STAGE + (1 + Prologue::OPERANDS) * LEFT;
        begin_products();
        UNROLL for (int k = 0; k < STEPS; ++k)
            tile.multiply([&](int s) { return Matrix{left + s * 8192 + k * 32, 1024, 16, 8}; }, right + k * BN * 32);
        commit_products();
        if (AHEAD < TILES && t + AHEAD < TILES) copy_right(t + AHEAD, refill), copy_left(t + AHEAD, refill);
        commit_copies();
        await_products<OVERLAP>();
        stage = stage + 1 == STAGES ? 0 : stage + 1, refill = refill + 1 == STAGES ? 0 : refill + 1;
    }
    await_products<0>();
    tile.pin_sums();

    auto partial = [&](int slab, int half, int u, int i) {
        return ((((slab * UNITS + u) * 2 + half) * 2 + i) * TEAM + thread) * 16;
    };
    if (SLICES > 1) {
        barrier(1 + team, TEAM);
        UNROLL for (int u = 0; u < UNITS; ++u)
            tile.each(u, first, row_of, [](int, int, int) { return true; }, [&](int s, int half, Row, int) {
                float values[8] = {};
                tile.own_sums(s, half, u, values);
                UP_TO(i, 2 * Sums::words(u), 4, 8) {
                    Words v;
                    UNROLL for (int e = 0; e < 4; ++e) v.w[e] = __float_as_uint(values[i + e]);
                    *in_shared<Words>(ring + partial(s, half, u, i / 4)) = v;
                }
            });
        if constexpr (RANKS > 1) cluster_barrier<true>();
        else __syncthreads();
    }
    auto total = [&](int s, int half, int u, float* values) {
        if (SLICES == 1) return tile.own_sums(s, half, u, values);
        UP_TO(i, 2 * Sums::words(u), 4, 8) {
            Words parts[SLICES];
            UNROLL for (int j = 0; j < SLICES; ++j) {
                const int at = j % TEAMS * RING + partial(s, half, u, i / 4);
                if constexpr (RANKS > 1) parts[j] = load_from_block(shared_base() + at, j / TEAMS);
                else parts[j] = *in_shared<Words>(at);
            }
            UNROLL for (int e = 0; e < 4; ++e) {
                values[i + e] = __uint_as_float(parts[0].w[e]);
                UNROLL for (int j = 1; j < SLICES; ++j) values[i + e] += __uint_as_float(parts[j].w[e]);
            }
        }
    };
    if (!EARLY) tile.fetch(a, 0, first, row_of, owns);
    UNROLL for (int u = 0; u < UNITS; ++u) {
        if (!EARLY && u + 1 < UNITS) tile.fetch(a, u + 1, first, row_of, owns);
        tile.finish(a, u, first, VECTORS_AT, row_of, owns, total);
    }
    if constexpr (RANKS > 1) cluster_barrier<false>();  // a block's memory must outlast its readers
}
