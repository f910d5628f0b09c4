// What the kernels and the generated formulas share.
#define UNROLL _Pragma("unroll")
// For a bound that is a constant only once the function is inlined. Otherwise arrays would leave the registers.
#define UP_TO(i, bound, step, most) UNROLL for (int i = 0; i < most; i += step) if (i < (bound))
#define INFINITE __uint_as_float(0x7f800000u)

constexpr float LOG2E = 1.44269504f;

DEVICE constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
DEVICE int quotient(int a, int b) { return u32(a) / u32(b); }
DEVICE int modulo(int a, int b) { return u32(a) % u32(b); }
DEVICE float element(Words v, int i) { return unpack(v.w[i / 2], i % 2); }

template <class E> DEVICE E* in_shared(int offset) { return reinterpret_cast<E*>(shared_memory + offset); }
template <class E> DEVICE const E* constant(const Arguments& a, int offset) {
    return reinterpret_cast<const E*>(a.constants + offset);
}

DEVICE Words load(const void* from, int words) {
    if (words == 4) return *static_cast<const Words*>(from);
    if (words == 1) return {{*static_cast<const u32*>(from)}};
    const Pair pair = *static_cast<const Pair*>(from);
    return {{pair.w[0], pair.w[1]}};
}

DEVICE void store(void* to, Words v, int words) {
    if (words == 4) *static_cast<Words*>(to) = v;
    else if (words == 2) *static_cast<Pair*>(to) = {{v.w[0], v.w[1]}};
    else *static_cast<u32*>(to) = v.w[0];
}

DEVICE float sigmoid(float x) { return reciprocal(1 + quick_exp2(x * -LOG2E)); }
DEVICE float gate(float x, float argument) { return fmaf(0.5f * x, quick_tanh(argument), 0.5f * x); }
DEVICE float silu(float x) { return gate(x, 0.5f * x); }
DEVICE float gelu_tanh(float x) { return gate(x, x * (0.79788456f + 0.03567741f * x * x)); }

// The fit of the rewrite gelu_by_tanh.
DEVICE float gelu(float x) {
    const float square = fminf(x * x, 36);
    return gate(x, x * (0.7975078f + square * (0.03700566f - 0.00035152f * square)));
}

// What a formula takes for some neighbouring channels of one row, beside their own values.
template <class Formula> struct Terms {
    float vectors[Formula::VECTORS + 1][8];

    DEVICE void load_vectors(const float* first, int pitch, int words) {
        UNROLL for (int i = 0; i < Formula::VECTORS; ++i)
            UP_TO(j, 2 * words, 4, 8) {
                const Words v = load(first + i * pitch + j, words == 1 ? 2 : 4);
                UNROLL for (int e = 0; e < 4; ++e) vectors[i][j + e] = __uint_as_float(v.w[e]);
            }
    }

    DEVICE Words apply(const float* values, const Words* operands, int words) const {
        float results[8];
        Words packed = {};
        UP_TO(j, 2 * words, 1, 8) {
            float k[Formula::VECTORS + 1], o[Formula::OPERANDS + 1];
            UNROLL for (int i = 0; i < Formula::VECTORS; ++i) k[i] = vectors[i][j];
            UNROLL for (int i = 0; i < Formula::OPERANDS; ++i) o[i] = element(operands[i], j);
            results[j] = Formula::of(values[j], k, o);
            if (j % 2) packed.w[j / 2] = pack(results[j - 1], results[j]);
        }
        return packed;
    }
};

template <class Operand> DEVICE const T* address(const Arguments& a, Column column, int n, int p) {
    return column.base + Operand::row(a, column.map, n, p) * column.pitch;
}

template <class Operand> DEVICE const T* address(const Arguments& a, int n, int p, int channel) {
    return address<Operand>(a, Operand::column(a, channel >> 3), n, p) + (channel & 7);
}

template <class Formula>
DEVICE void load_operands(const Arguments& a, Words* to, int n, int p, int channel, int words) {
    UNROLL for (int i = 0; i < Formula::OPERANDS; ++i) to[i] = load(Formula::operand(a, i, n, p, channel), words);
}
