// A warpgroup's tile of a product: SLABS times 64 rows, by BN channels.
//
// The weights are stored in an order that leaves each thread with neighbouring channels, in units of 8, 4 or 2. So
// results go from registers to memory in whole sectors, with no stop in shared memory.
constexpr int UNITS = BN / 32 + BN / 16 % 2 + BN / 8 % 2;

DEVICE constexpr int unit_start(int u) { return u <= BN / 32 ? 32 * u : BN - 8; }
DEVICE constexpr int unit_words(int u) { return u < BN / 32 ? 4 : BN - unit_start(u) >= 16 ? 2 : 1; }
DEVICE int unit_channel(int u) { return unit_start(u) + threadIdx.x % 4 * 2 * unit_words(u); }

#if !WGMMA
DEVICE void publish_to_products() {}
DEVICE void begin_products() {}
DEVICE void commit_products() {}
template <int LEFT> DEVICE void await_products() {}
#endif

// A matrix in shared memory, two chunks deep. A row has `width` chunks, which are swizzled: permuted by the higher bits
// of their address. `down` is the bytes from 8 rows to the next 8, and `across` those from one chunk to the other.
struct Matrix {
    u32 address;
    int down, across, width;

    DEVICE u64 descriptor() const {
        const u32 local = RANKS > 1 ? address & 0x3ffff : address;  // a cluster's addresses hold the block's rank
        const u32 swizzle = width == 1 ? 0 : width == 2 ? 3 : width == 4 ? 2 : 1;
        return u64(down >> 4 | swizzle << 30) << 32 | (local >> 4) + (across >> 4 << 16);
    }

    DEVICE u32 at(int row, int chunk) const {
        const u32 plain = address + (row >> 3) * down + (row & 7) * width * 16 + chunk * across;
        return plain ^ (plain >> 3 & (width - 1) * 16);
    }
};

struct Row { int n, p; bool inside; };

struct Tile {
    float sums[SLABS][BN / 2];
    Words operands[SLABS][2][UNITS][Epilogue::OPERANDS + 1];

    DEVICE void pin_sums() {
        UNROLL for (int s = 0; s < SLABS; ++s)
            UNROLL for (int i = 0; i < BN / 2; ++i) pin(sums[s][i]);
    }

    DEVICE void clear() {
        UNROLL for (int s = 0; s < SLABS; ++s)
            UNROLL for (int i = 0; i < BN / 2; ++i) sums[s][i] = 0;
        pin_sums();
    }

    // `left(slab)` gives a slab's rows, and `weights` the address of two chunks of BN rows.
    template <class Left> DEVICE void multiply(Left left, u32 weights) {
        const Matrix right = {weights, 128, BN * 16, 1};
#if WGMMA
        UNROLL for (int s = 0; s < SLABS; ++s) wgmma(sums[s], left(s).descriptor(), right.descriptor());
#else
        const int lane = threadIdx.x % 32, row = threadIdx.x / 32 % 4 * 16 + lane % 16;
        Words rows[SLABS];
        UNROLL for (int s = 0; s < SLABS; ++s) rows[s] = load_matrices<false>(left(s).at(row, lane / 16));
        UNROLL for (int j = 0; j < BN; j += 16) {
            const bool both = j + 8 < BN;
            const Words b = load_matrices<false>(right.at(j + both * (lane / 16 * 8) + lane % 8, lane / 8 % 2));
            UNROLL for (int s = 0; s < SLABS; ++s) {
                mma(sums[s] + j / 2, rows[s], b.w[0], b.w[1]);
                if (both) mma(sums[s] + j / 2 + 4, rows[s], b.w[2], b.w[3]);
            }
        }
#endif
    }

    DEVICE float& sum(int slab, int half, int u, int i) {
        return sums[slab][unit_start(u) / 2 + i / 2 * 4 + half * 2 + i % 2];
    }

    // Calls `work(slab, half, unit, row, channel)` for those of this thread's parts that `owns` picks.
    template <class Rows, class Owns, class Work> DEVICE void each(int u, int first, Rows rows, Owns owns, Work work) {
        const int channel = first + unit_channel(u);
        UNROLL for (int s = 0; s < SLABS; ++s)
            UNROLL for (int half = 0; half < 2; ++half) {
                const Row row = rows(s, threadIdx.x / 32 % 4 * 2 + half, threadIdx.x % 32 / 4);
                if (row.inside && (WIDTH % BN == 0 || channel < WIDTH) && owns(s, half, u)) work(s, half, row, channel);
            }
    }

    template <class Rows, class Owns> DEVICE void fetch(const Arguments& a, int u, int first, Rows rows, Owns owns) {
        each(u, first, rows, owns, [&](int s, int half, Row row, int channel) {
            load_operands<Epilogue>(a, operands[s][half][u], row.n, row.p, channel, unit_words(u));
        });
    }

    // `total(slab, half, unit, values)` gives the sums, and `vectors` is where `share_vectors` put the tile's.
    template <class Rows, class Owns, class Total>
    DEVICE void finish(const Arguments& a, int u, int first, int vectors, Rows rows, Owns owns, Total total) {
        Terms<Epilogue> terms;
        terms.load_vectors(in_shared<float>(vectors) + unit_channel(u), BN, unit_words(u));
        each(u, first, rows, owns, [&](int s, int half, Row row, int channel) {
            float values[8];
            total(s, half, u, values);
            const Words result = terms.apply(values, operands[s][half][u], unit_words(u));
            store(output(a, row.n * ROWS + row.p, channel), result, unit_words(u));
        });
    }

    DEVICE void own_sums(int s, int half, int u, float* values) {
        UP_TO(i, 2 * unit_words(u), 1, 8) values[i] = sum(s, half, u, i);
    }
};

// Starts to copy a formula's vectors for the channels from `first` on.
template <class Formula> DEVICE void share_vectors(const Arguments& a, int to, int first) {
    for (int i = threadIdx.x * 4; i < Formula::VECTORS * BN; i += THREADS * 4) {
        const int channel = first + i % BN;
        const float* from = constant<float>(a, Formula::AT) + i / BN * WIDTH + min(channel, WIDTH - 4);
        copy_async<false>(shared_base() + to + i * 4, from, true);
    }
}
