// A layer norm over the channels. LANES threads hold a row in their registers. The scale and bias are in the epilogue.
constexpr int TURNS = ceil_div(WIDTH / 8, LANES);

DEVICE float row_mean(float sum) {
    UNROLL for (int mask = 1; mask < LANES; mask *= 2) sum += shuffle_xor(sum, mask);
    return sum * (1.f / WIDTH);
}

KERNEL(THREADS, 1) void kernel(ARGUMENTS a) {
    const int wanted = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES, m = min(wanted, a.count * ROWS - 1);
    const int n = quotient(m, ROWS), p = modulo(m, ROWS);
    auto each = [&](auto work) {
        UNROLL for (int i = 0; i < TURNS; ++i) {
            const int channel = (i * LANES + threadIdx.x % LANES) * 8;
            if (WIDTH / 8 % LANES == 0 || channel < WIDTH) work(i, channel);
        }
    };
    Terms<Epilogue> terms[TURNS];
    auto load_vectors = [&](int i, int channel) {
        terms[i].load_vectors(constant<float>(a, Epilogue::AT) + channel, WIDTH, 4);
    };
    if (EARLY) each(load_vectors);
    await_inputs();

    Words chunks[TURNS], operands[TURNS][Epilogue::OPERANDS + 1];
    each([&](int i, int channel) {
        chunks[i] = load(address<Input>(a, n, p, channel), 4);
        load_operands<Epilogue>(a, operands[i], n, p, channel, 4);
    });
    float values[TURNS][8], sum = 0, squares = 0;
    each([&](int i, int) { UNROLL for (int j = 0; j < 8; ++j) sum += values[i][j] = element(chunks[i], j); });
    const float mean = row_mean(sum);
    each([&](int i, int) {
        UNROLL for (int j = 0; j < 8; ++j) values[i][j] -= mean, squares += values[i][j] * values[i][j];
    });
    const float scale = rsqrtf(row_mean(squares) + EPSILON);
    if (wanted > m) return;
    each([&](int i, int channel) {
        if (!EARLY) load_vectors(i, channel);
        UNROLL for (int j = 0; j < 8; ++j) values[i][j] *= scale;
        store(output(a, m, channel), terms[i].apply(values[i], operands[i], 4), 4);
    });
}
