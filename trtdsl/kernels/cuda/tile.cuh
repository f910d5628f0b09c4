// A warpgroup's tile of a product: SLABS times 64 rows, by N channels, and the formula that finishes it.
//
// The weights are stored in an order that leaves each thread with neighbouring channels, in units of 8, 4 or 2. So
// results go from registers to memory in whole sectors, with no stop in shared memory.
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

template <int N, class Formula> struct Tile {
    static constexpr int UNITS = N / 32 + N / 16 % 2 + N / 8 % 2;
    float sums[SLABS][N / 2];
    Words operands[SLABS][2][UNITS][Formula::OPERANDS + 1];

    static DEVICE constexpr int start(int u) { return u <= N / 32 ? 32 * u : N - 8; }
    static DEVICE constexpr int words(int u) { return u < N / 32 ? 4 : N - start(u) >= 16 ? 2 : 1; }
    static DEVICE int channel(int u) { return start(u) + threadIdx.x % 4 * 2 * words(u); }

    DEVICE void pin_sums() {
        UNROLL for (int s = 0; s < SLABS; ++s)
            UNROLL for (int i = 0; i < N / 2; ++i) pin(sums[s][i]);
    }

    DEVICE void clear() {
        UNROLL for (int s = 0; s < SLABS; ++s)
            UNROLL for (int i = 0; i < N / 2; ++i) sums[s][i] = 0;
        pin_sums();
    }

    // `left(slab)` gives a slab's rows, and `weights` is the address of two chunks of N rows.
    template <class Left> DEVICE void multiply(Left left, u32 weights) {
#if WGMMA
        UNROLL for (int s = 0; s < SLABS; ++s) wgmma(sums[s], left(s).descriptor(), right(weights).descriptor());
#else
        const int lane = threadIdx.x % 32, row = threadIdx.x / 32 % 4 * 16 + lane % 16;
        Words rows[SLABS];
        UNROLL for (int s = 0; s < SLABS; ++s) rows[s] = load_matrices<false>(left(s).at(row, lane / 16));
        multiply_registers(rows, weights);
#endif
    }

    DEVICE void multiply_registers(const Words* rows, u32 weights) {
#if WGMMA
        UNROLL for (int s = 0; s < SLABS; ++s) wgmma(sums[s], rows[s], right(weights).descriptor());
#else
        const int lane = threadIdx.x % 32;
        UNROLL for (int j = 0; j < N; j += 16) {
            const bool both = j + 8 < N;
            const Words b =
                load_matrices<false>(right(weights).at(j + both * (lane / 16 * 8) + lane % 8, lane / 8 % 2));
            UNROLL for (int s = 0; s < SLABS; ++s) {
                mma(sums[s] + j / 2, rows[s], b.w[0], b.w[1]);
                if (both) mma(sums[s] + j / 2 + 4, rows[s], b.w[2], b.w[3]);
            }
        }
#endif
    }

    static DEVICE Matrix right(u32 weights) { return {weights, 128, N * 16, 1}; }

    DEVICE void own_sums(int s, int half, int u, float* values) {
        UNROLL for (int i = 0; i < 8; ++i)
            values[i] = sums[s][start(u) / 2 + min(i / 2, words(u) - 1) * 4 + half * 2 + i % 2];
    }

    // Calls `work(slab, half, row, channel)` for those of this thread's parts of a unit that `owns` picks.
    template <class Rows, class Owns, class Work> DEVICE void each(int u, int first, Rows rows, Owns owns, Work work) {
        const bool exists = Formula::CHANNELS % N == 0 || first + channel(u) < Formula::CHANNELS;
        UNROLL for (int s = 0; s < SLABS; ++s)
            UNROLL for (int half = 0; half < 2; ++half) {
                const Row row = rows(s, threadIdx.x / 32 % 4 * 2 + half, threadIdx.x % 32 / 4);
                if (row.inside && exists && owns(s, half, u)) work(s, half, row, first + channel(u));
            }
    }

    template <class Rows, class Owns> DEVICE void fetch(const Arguments& a, int u, int first, Rows rows, Owns owns) {
        UNROLL for (int i = 0; i < 2 * SLABS * Formula::OPERANDS; ++i)
            operands[i % SLABS][i / SLABS % 2][u][i / SLABS / 2] = {};
        each(u, first, rows, owns, [&](int s, int half, Row row, int at) {
            load_operands<Formula>(a, operands[s][half][u], row.n, row.p, at, words(u));
        });
    }

    // `vectors` is where `share_vectors` put the tile's.
    static DEVICE Terms<Formula> terms(int u, int vectors) {
        Terms<Formula> found;
        found.load_vectors(in_shared<float>(vectors) + channel(u), N, words(u));
        return found;
    }

    DEVICE Words result(const Terms<Formula>& terms, int s, int half, int u) {
        float values[8];
        own_sums(s, half, u, values);
        return terms.apply(values, operands[s][half][u], words(u));
    }

    // `total(slab, half, unit, values)` gives the sums.
    template <class Rows, class Owns, class Total>
    DEVICE void finish(const Arguments& a, int u, int first, int vectors, Rows rows, Owns owns, Total total) {
        const Terms<Formula> given = terms(u, vectors);
        each(u, first, rows, owns, [&](int s, int half, Row row, int at) {
            float values[8];
            total(s, half, u, values);
            store(output(a, row.n * ROWS + row.p, at), given.apply(values, operands[s][half][u], words(u)), words(u));
        });
    }

    // Starts to copy the formula's vectors for the channels from `first` on.
    static DEVICE void share_vectors(const Arguments& a, int to, int first) {
        for (int i = threadIdx.x * 4; i < Formula::VECTORS * N; i += THREADS * 4) {
            const int from = i / N * Formula::CHANNELS + min(first + i % N, Formula::CHANNELS - 4);
            copy_async<false>(shared_base() + to + i * 4, constant<float>(a, Formula::AT) + from, true);
        }
    }
};
