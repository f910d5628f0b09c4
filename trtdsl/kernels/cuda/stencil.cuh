// A thread's part of a depthwise convolution or a pool: TH by TW pixels of 2 * WORDS channels. It loads each pixel
// under them once, AHEAD rows before it needs them.
enum { WEIGHTED, LARGEST, AVERAGE };

constexpr int PH = (TH - 1) * SY + (KH - 1) * DY + 1, PW = (TW - 1) * SX + (KW - 1) * DX + 1;

// How many of a window's positions along one axis count towards an average.
DEVICE int counted(int start, int window, int low, int high) { return min(start + window, high) - max(start, low); }

struct Stencil {
    int channel;
    Words weights[KH * KW];
    Terms<Epilogue> terms;

    DEVICE Stencil(const Arguments& a, int channel) : channel(channel) {
        const T* taps = constant<T>(a, TAPS_AT) + channel;
        if (KIND == WEIGHTED) UNROLL for (int i = 0; i < KH * KW; ++i) weights[i] = load(taps + i * WIDTH, WORDS);
        terms.load_vectors(constant<float>(a, Epilogue::AT) + channel, WIDTH, WORDS);
    }

    // `read(row, column, pixel)` counts from the first pixel under the results, and leaves one in the padding as it is.
    template <class Read> DEVICE void run(const Arguments& a, int n, int top, int side, Read read) const {
        const u32 outside = KIND == LARGEST ? pack(-INFINITE, -INFINITE) : 0;
        const Words padding = {{outside, outside, outside, outside}};
        float sums[TH][TW][2 * WORDS] = {};
        Words best[TH][TW], pixels[AHEAD + 1][PW];
        UNROLL for (int i = 0; i < TH * TW; ++i) best[i / TW][i % TW] = padding;
        auto load_row = [&](int py) {
            UNROLL for (int px = 0; px < PW; ++px) read(py, px, pixels[py % (AHEAD + 1)][px] = padding);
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
                            if (KIND == WEIGHTED)
                                sums[r][c][j] += element(pixel, j) * element(weights[dy / DY * KW + kx], j);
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
};
