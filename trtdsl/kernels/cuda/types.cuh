using u32 = unsigned;
using u64 = unsigned long long;
using T = unsigned short;  // the bits of an fp16 or bf16 number

// A chunk is 8 channels, in 4 words. Every row of a buffer is a whole number of chunks.
struct alignas(16) Words { u32 w[4]; };
struct alignas(8) Pair { u32 w[2]; };

// Where one chunk of an operand lies: at `base`, plus `pitch` for each row by the map of this number.
struct alignas(16) Column { const T* base; int pitch, map; };

struct Arguments {
    const char* constants;
    T* buffers[BUFFERS];
    int count;  // the size of the first axis
};
