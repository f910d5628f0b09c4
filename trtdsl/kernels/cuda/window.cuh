// Each channel on its own: a depthwise convolution, a pool, or with a window of one pixel, a formula alone.
constexpr int LANES = WIDTH / (2 * WORDS), ACROSS = ceil_div(OW, TW), DOWN = ceil_div(OH, TH);

KERNEL(THREADS, 1) void kernel(ARGUMENTS a) {
    const int id = blockIdx.x * THREADS + threadIdx.x, channel = modulo(id, LANES) * 2 * WORDS, t = quotient(id, LANES);
    const int n = quotient(t, ACROSS * DOWN), top = modulo(quotient(t, ACROSS), DOWN) * TH,
        side = modulo(t, ACROSS) * TW;
    const Column column = Input::column(a, channel >> 3);
    const Stencil stencil(a, channel);
    await_inputs();
    if (n >= a.count) return;
    stencil.run(a, n, top, side, [&](int py, int px, Words& pixel) {
        const int y = top * SY - TOP + py, x = side * SX - SIDE + px;
        if (u32(y) < IH && u32(x) < IW) pixel = load(address<Input>(a, column, n, y * IW + x) + (channel & 7), WORDS);
    });
}
