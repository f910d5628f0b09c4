// Each channel on its own: a depthwise convolution, a pool, or with a window of one pixel, a formula alone.
// A thread makes TH by TW pixels of 2 * WORDS channels, and loads each pixel under them once.
enum { WEIGHTED, LARGEST, AVERAGE };

constexpr int LANES = WIDTH / (2 * WORDS), ACROSS = ceil_div(OW, TW), DOWN = ceil_div(OH, TH);
constexpr int PH = (TH - 1) * SY + (KH - 1) * DY + 1, PW = (TW - 1) * SX + (KW - 1) * DX + 1;

// How many of a window's positions along one axis count towards an average.
DEVICE int counted(int start, int window, int low, int high) { return min(start + window, high) - max(start, low); }

KERNEL(THREADS, RESIDENT) void kernel(ARGUMENTS a) {
    const int id = blockIdx.x * THREADS + threadIdx.x, channel = modulo(id, LANES) * 2 * WORDS, t = quotient(id, LANES);
    const int n = quotient(t, ACROSS * DOWN), top = modulo(quotient(t, ACROSS), DOWN) * TH, side = modulo(t, ACROSS) * TW;
    const Column column = Input::column(a, channel >> 3);
    Words weights[KH * KW];
    if (KIND == WEIGHTED)
        UNROLL for (int i = 0; i < KH * KW; ++i) weights[i] = load(constant<T>(a, WEIGHTS) + i * WIDTH + channel, WORDS);
    Terms<Epilogue> terms;
    terms.load_vectors(constant<float>(a, Epilogue::AT) + channel, WIDTH, WORDS);
    await_inputs();
    if (n >= a.count) return;

    const u32 outside = KIND == LARGEST ? pack(-INFINITE, -INFINITE) : 0;
    float sums[TH][TW][2 * WORDS] = {};
    Words best[TH][TW], pixels[AHEAD + 1][PW];
    UNROLL for (int i = 0; i < TH * TW; ++i) best[i / TW][i % TW] = {{outside, outside, outside, outside}};
    auto load_row = [&](int py) {
        const int y = top * SY - TOP + py;
        UNROLL for (int px = 0; px < PW; ++px) {
            const int x = side * SX - SIDE + px;
            Words& pixel = pixels[py % (AHEAD + 1)][px];
            pixel = {{outside, outside, outside, outside}};
            if (u32(y) < IH && u32(x) < IW) pixel = load(address<Input>(a, column, n, y * IW + x) + (channel & 7), WORDS);
        }
    };
    UNROLL for (int py = 0; py < AHEAD; ++py) load_row(py);
    UNROLL for (int py = 0; py < PH; ++py) {
        if (py + AHEAD < PH) load_row(py + AHEAD);
        UNROLL for (int r = 0; r < TH; ++r) {
            const int dy = py - r * SY;
            if (dy < 0 || dy % DY || dy / DY >= KH) continue;
            UNROLL for (int kx = 0; kx < KW; ++kx)
                UNROLL for (int c = 0; c < TW; ++c) {
                    const Words pixel = pixels[py % (AHEAD + 1)][c * SX + kx * DX];
                    UNROLL for (int j = 0; j < 2 * WORDS; ++j) {
                        if (KIND == WEIGHTED) sums[r][c][j] += element(pixel, j) * element(weights[dy / DY * KW + kx], j);
                        else if (KIND == AVERAGE) sums[r][c][j] += element(pixel, j);
                        else if (j < WORDS) best[r][c].w[j] = larger_pair(best[r][c].w[j], pixel.w[j]);
                    }
                }
        }
    }

    UNROLL for (int r = 0; r < TH; ++r) {
        Words operands[TW][Epilogue::OPERANDS + 1];
        const int y = top + r;
        auto inside = [&](int c) { return (OH % TH == 0 || y < OH) && (OW % TW == 0 || side + c < OW); };
        UNROLL for (int c = 0; c < TW; ++c)
            if (inside(c)) load_operands<Epilogue>(a, operands[c], n, y * OW + side + c, channel, WORDS);
        UNROLL for (int c = 0; c < TW; ++c) {
            if (!inside(c)) continue;
            const int x = side + c;
            const int area = counted(y * SY - TOP, KH, Y_LOW, Y_HIGH) * counted(x * SX - SIDE, KW, X_LOW, X_HIGH);
            UNROLL for (int j = 0; j < 2 * WORDS; ++j) {
                if (KIND == LARGEST) sums[r][c][j] = element(best[r][c], j);
                if (KIND == AVERAGE && KH * KW > 1) sums[r][c][j] *= reciprocal(area);
            }
            store(output(a, (n * OH + y) * OW + x, channel), terms.apply(sums[r][c], operands[c], WORDS), WORDS);
        }
    }
}
