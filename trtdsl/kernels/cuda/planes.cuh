// AREA pixels in shared memory, as the left side of a product. Their chunks are rounded up to an even number, and lie
// in planes of 8, 4 or 2. Within a plane a pixel's are side by side, since a scattered copy takes a cycle for each.
constexpr int STORED = CHUNKS == 1 ? 1 : CHUNKS + CHUNKS % 2;

DEVICE constexpr int plane_width(int chunk) {
    return chunk < STORED / 8 * 8 ? 8 : chunk < STORED / 4 * 4 ? 4 : STORED > 1 ? 2 : 1;
}

// The two chunks from this one on, of the rows from this pixel on. Each 8 rows are `down` pixels from the last.
// Where a pixel is a single chunk, the second is that of the pixel so far `across`.
DEVICE Matrix in_planes(u32 planes, int chunk, int pixel, int down = 8, int across = 0) {
    const int width = plane_width(chunk), within = chunk & (width - 1);
    const u32 address = planes + ((chunk - within) * AREA + pixel * width + within) * 16;
    return {address, down * width * 16, width > 1 ? 16 : across * 16, width};
}
