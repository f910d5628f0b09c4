// A convolution whose weights stay in shared memory. Each warpgroup takes one tile of 8 by 8 * SLABS pixels after
// another, and loads the patch under it once. A tap of the kernel is then just another address within the patch.
//
// Each plane of a patch has a field for each column modulo the stride. A PICTURE has at most four
// channels, of any type and layout: one chunk holds two neighbouring pixels, which lie SPACING from the next chunk's.
//
// If it is CHAINED, the result goes BN channels at a time from the registers into a second product, of 1×1.
#if CHAINED
using First = Tile<BN, Middle>;
using Last = Tile<WIDTH, Epilogue>;
constexpr int TURNS = Middle::CHANNELS / BN, HELD = MIDDLE_AT / 16;
#else
using Last = Tile<BN, Epilogue>;
constexpr int HELD = STEPS * BN * 2;  // chunks of weights
#endif
constexpr int GROUPS = THREADS / 128, ACROSS = ceil_div(OW, 8 * SLABS), DOWN = ceil_div(OH, 8);

KERNEL(THREADS, RESIDENT) void kernel(ARGUMENTS a) {
    const int thread = threadIdx.x % 128, group = threadIdx.x / 128, first = blockIdx.y * BN;
    const int tiles = a.count * ACROSS * DOWN;
    const u32 base = shared_base(), patch = base + PATCHES_AT + group * PATCH;
    constexpr int offsets[] = OFFSETS;  // of the taps in the order of the weights, in pixels

    for (int i = threadIdx.x; i < HELD; i += THREADS)
        copy_async<false>(base + i * 16, constant<Words>(a, WEIGHTS) + blockIdx.y * HELD + i, true);
    Last::share_vectors(a, VECTORS_AT, first);
#if CHAINED
    for (int turn = 0; turn < TURNS; ++turn)
        First::share_vectors(a, MIDDLE_AT + turn * Middle::VECTORS * BN * 4, turn * BN);
#endif

    auto copy_patch = [&](int t) {
        const int n = quotient(t, ACROSS * DOWN), top = modulo(quotient(t, ACROSS), DOWN) * 8 * SY - TOP;
        const int side = modulo(t, ACROSS) * 8 * SLABS * SX - SIDE;
        auto place = [&](int chunk, int py, int px) {
            return in_planes(patch, chunk, (modulo(px, FIELDS) * PH + py) * PITCH + quotient(px, FIELDS)).at(0, 0);
        };
#if PICTURE
        constexpr int ITEMS = PH * PW, ROUNDS = ceil_div(ITEMS, 128), BURST = ROUNDS < 6 ? ROUNDS : 4;
        for (int round = 0; round < ROUNDS; round += BURST) {
            float values[BURST][2][PICTURE];
            auto each = [&](auto work) {
                UNROLL for (int b = 0; b < BURST; ++b) {
                    const int i = (round + b) * 128 + thread, py = quotient(i, PW), px = modulo(i, PW);
                    work(b, i < ITEMS, py, px, top + py, side + px * SPACING);
                }
            };
            each([&](int b, bool wanted, int, int, int y, int x) {
                UNROLL for (int j = 0; j < 2; ++j)
                    UNROLL for (int c = 0; c < PICTURE; ++c)
                        values[b][j][c] = wanted && u32(y) < IH && u32(x + j) < IW ? Picture::at(a, n, c, y, x + j) : 0;
            });
            each([&](int b, bool wanted, int py, int px, int y, int x) {
                float v[2][4] = {};
                UNROLL for (int j = 0; j < 2; ++j)
                    UNROLL for (int c = 0; c < PICTURE; ++c) {
                        float k[Prologue::VECTORS + 1];
                        UNROLL for (int i = 0; i < Prologue::VECTORS; ++i)
                            k[i] = constant<float>(a, Prologue::AT)[i * 8 + c];
                        v[j][c] = Prologue::of(values[b][j][c], k, k);
                        if (Prologue::ACTIVE && !(u32(y) < IH && u32(x + j) < IW)) v[j][c] = 0;
                    }
                const Words chunk =
                    {{pack(v[0][0], v[0][1]), pack(v[0][2], v[0][3]), pack(v[1][0], v[1][1]), pack(v[1][2], v[1][3])}};
                if (wanted) *in_shared<Words>(place(0, py, px) - base) = chunk;
            });
        }
#else
        // A thread keeps to one chunk, so that it finds its column once.
        constexpr int PIXELS = 128 / STORED;
        if (thread >= PIXELS * STORED) return;
        const int chunk = modulo(thread, STORED);
        const Column column = Input::column(a, min(chunk, CHUNKS - 1));
        _Pragma("unroll 4") for (int i = quotient(thread, STORED); i < PH * PW; i += PIXELS) {
            const int py = quotient(i, PW), px = modulo(i, PW), y = top + py, x = side + px;
            const bool inside = u32(y) < IH && u32(x) < IW && (STORED == CHUNKS || chunk < CHUNKS);
            copy_async<CACHED>(place(chunk, py, px), address<Input>(a, column, n, inside ? y * IW + x : 0), inside);
        }
#endif
    };

    await_inputs();
    int t = group * gridDim.x + blockIdx.x;
    if (t < tiles) copy_patch(t);
    commit_copies();
    await_copies<0>();
    publish_to_products();
    __syncthreads();

    _Pragma("unroll 1") while (t < tiles) {
        const int n = quotient(t, ACROSS * DOWN), top = modulo(quotient(t, ACROSS), DOWN) * 8;
        const int side = modulo(t, ACROSS) * 8 * SLABS;
        auto row_of = [&](int slab, int y, int column) {
            const int x = side + slab * 8 + column;
            return Row{n, (top + y) * OW + x, (OH % 8 == 0 || top + y < OH) && (OW % (8 * SLABS) == 0 || x < OW)};
        };
        auto owns = [](int, int, int) { return true; };
        auto convolve = [&](auto& tile, u32 weights, bool is_last) {
            tile.clear();
            begin_products();
            UNROLL for (int k = 0; k < STEPS; ++k) {
                const int tap = 2 * k / STORED, across = STORED > 1 ? 0 : offsets[tap + 1] - offsets[tap];
                auto left = [&](int s) {
                    return in_planes(patch, 2 * k % STORED, offsets[tap] + 8 * s, SY * PITCH, across);
                };
                tile.multiply(left, weights + k * BN * 32);
            }
            commit_products();
            await_products<0>();
            tile.pin_sums();
            if (!is_last || (t += GROUPS * gridDim.x) >= tiles) return;
            barrier(1 + group, 128);
            if (!PICTURE) copy_patch(t);
        };
        Last tile;
        UNROLL for (int u = 0; u < Last::UNITS; ++u) tile.fetch(a, u, first, row_of, owns);
#if CHAINED
        tile.clear();
        _Pragma("unroll 1") for (int turn = 0; turn < TURNS; ++turn) {
            First wide;
            UNROLL for (int u = 0; u < First::UNITS; ++u) wide.fetch(a, u, turn * BN, row_of, owns);
            convolve(wide, base + turn * STEPS * BN * 32, turn == TURNS - 1);
            Words left[BN / 16][SLABS];
            UNROLL for (int u = 0; u < First::UNITS; ++u) {
                const Terms<Middle> terms = First::terms(u, MIDDLE_AT + turn * Middle::VECTORS * BN * 4);
                Words results[SLABS][2];
                UNROLL for (int i = 0; i < 2 * SLABS; ++i) {
                    results[i / 2][i % 2] = wide.result(terms, i / 2, i % 2, u);
                    UP_TO(w, First::words(u), 1, 4)
                        pin(left[2 * u + w / 2][i / 2].w[w % 2 * 2 + i % 2] = results[i / 2][i % 2].w[w]);
                }
                if (KEEPS) wide.each(u, turn * BN, row_of, owns, [&](int s, int half, Row row, int channel) {
                    store(KEPT + ((row.n * ROWS + row.p) * Middle::CHANNELS + channel),
                        results[s][half], First::words(u));
                });
            }
            begin_products();
            UNROLL for (int k = 0; k < BN / 16; ++k)
                tile.multiply_registers(left[k], base + SECOND_AT + (turn * BN / 16 + k) * WIDTH * 32);
            commit_products();
            await_products<0>();
            tile.pin_sums();
        }
#else
        convolve(tile, base, true);
#endif
        auto total = [&](int s, int half, int u, float* values) { tile.own_sums(s, half, u, values); };
        UNROLL for (int u = 0; u < Last::UNITS; ++u) tile.finish(a, u, first, VECTORS_AT, row_of, owns, total);
        if (t >= tiles) break;
        if (PICTURE) copy_patch(t);
        commit_copies();
        await_copies<0>();
        publish_to_products();
        barrier(1 + group, 128);
    }
}
