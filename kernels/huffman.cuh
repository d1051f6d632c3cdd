// Huffman tables in shared memory and a bit reader, for the two kernels that walk a scan.

#include "common.cuh"

constexpr int FAST_BITS = 10;  // covers 99.6% of ImageNet's symbols
constexpr int TABLES = 6;      // DC and AC for each component

// A decoded symbol in 16 bits: the bits to consume (code and value), the bits of the value, and how far it
// moves through the block. Zero stands for a code that the table lacks.
__device__ __forceinline__ int consumed_bits(u32 symbol) { return symbol & 31; }
__device__ __forceinline__ int value_bits(u32 symbol) { return symbol >> 5 & 15; }
__device__ __forceinline__ int advance(u32 symbol) { return symbol >> 9; }

// What a walk makes of a missing code: it ends the block.
constexpr u32 SKIP_BAD_CODE = 16 | 64 << 9;

struct Tables {
  u16 fast[TABLES][1 << FAST_BITS];
  int limit[TABLES][17];  // codes of this length, padded to 16 bits, are below it
  int first[TABLES][17];  // add to a code to get its index in `symbols`
  u8 symbols[TABLES][256];
};

// `window` has the next bits of the stream from its top.
__device__ __forceinline__ u32 search(const Tables& tables, int table, u32 window, int shortest, int longest) {
  for (int length = shortest; length <= longest; length++) {
    if ((int)(window >> 16) < tables.limit[table][length]) {
      const int symbol = tables.symbols[table][(int)(window >> (32 - length)) + tables.first[table][length]];
      const int bits = symbol & 15, zeros = symbol >> 4;
      const int step = table % 2 == 0 ? 1 : bits || zeros == 15 ? zeros + 1 : 64;
      return (length + bits) | bits << 5 | step << 9;
    }
  }
  return 0;
}

// Nearly every file has tables of its own, so each block builds them from the file. The host has checked
// them.
__device__ __forceinline__ void build_tables(Tables& tables, const Header& header, const u8* file) {
  const int used = 2 * header.components;
  if (threadIdx.x < used) {
    const u8* counts = file + header.huffman[threadIdx.x];
    int code = 0, index = 0;
    for (int length = 1; length <= 16; length++) {
      tables.first[threadIdx.x][length] = index - code;
      index += counts[length - 1];
      code += counts[length - 1];
      tables.limit[threadIdx.x][length] = code << (16 - length);
      code *= 2;
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < used * 256; i += HUFFMAN_THREADS) {
    const int table = i / 256, index = i % 256;
    if (index < tables.limit[table][16] + tables.first[table][16]) {
      tables.symbols[table][index] = file[header.huffman[table] + 16 + index];
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < used << FAST_BITS; i += HUFFMAN_THREADS) {
    const int table = i >> FAST_BITS, code = i % (1 << FAST_BITS);
    tables.fast[table][code] = search(tables, table, (u32)code << (32 - FAST_BITS), 1, FAST_BITS);
  }
  __syncthreads();
}

__device__ __forceinline__ u32 look_up(const Tables& tables, int table, u32 window) {
  const u32 symbol = tables.fast[table][window >> (32 - FAST_BITS)];
  return symbol ? symbol : search(tables, table, window, FAST_BITS + 1, 16);
}

// The signed value that follows a symbol's code.
__device__ __forceinline__ int signed_value(u32 symbol, u32 window) {
  const int mask = (1 << value_bits(symbol)) - 1;
  const int value = window >> (32 - consumed_bits(symbol)) & mask;
  return 2 * value > mask ? value : value - mask;
}

// Blocks of an MCU are numbered luma first, then Cb and Cr.
__device__ __forceinline__ int component_of(int block, int luma_blocks) { return max(block - luma_blocks + 1, 0); }

// The running DC value of each component. Selects keep the three in registers; an array would not.
struct Predictors {
  u32 y, cb, cr;

  __device__ __forceinline__ int add(int component, int difference) {
    y += component == 0 ? difference : 0;
    cb += component == 1 ? difference : 0;
    cr += component == 2 ? difference : 0;
    return component == 0 ? y : component == 1 ? cb : cr;
  }
};

// It loads one word ahead of need, to hide that load's latency.
struct BitReader {
  const u32* stream;
  u32 bit, high, low, ahead;

  __device__ __forceinline__ BitReader(const u32* words, u32 start)
      : stream(words), bit(start), high(words[start / 32]), low(words[start / 32 + 1]), ahead(words[start / 32 + 2]) {}

  __device__ __forceinline__ u32 window() const { return __funnelshift_l(low, high, bit); }

  __device__ __forceinline__ void consume(int bits) {
    const u32 before = bit;
    bit += bits;
    if ((before ^ bit) & 32) {
      high = low;
      low = ahead;
      ahead = stream[bit / 32 + 2];
    }
  }
};
