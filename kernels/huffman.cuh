// Huffman tables in shared memory and a bit reader, for the kernels that walk a scan.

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

struct Table {
  u16 fast[1 << FAST_BITS];
  int limit[17];  // codes of this length, padded to 16 bits, are below it
  int first[17];  // add to a code to get its index in `symbols`
  u8 symbols[256];
};
typedef Table Tables[TABLES];

// `window` has the next bits of the stream from its top.
__device__ __forceinline__ u32 search(const Table& table, bool is_dc, u32 window, int shortest, int longest) {
  for (int length = shortest; length <= longest; length++) {
    if ((int)(window >> 16) < table.limit[length]) {
      const int symbol = table.symbols[(int)(window >> (32 - length)) + table.first[length]];
      const int bits = symbol & 15, zeros = symbol >> 4;
      return (length + bits) | bits << 5 | (is_dc ? 1 : bits || zeros == 15 ? zeros + 1 : 64) << 9;
    }
  }
  return 0;
}

// Nearly every file has tables of its own, so each block builds them from the file. The host has checked them.
__device__ __forceinline__ void build_tables(Tables& tables, const Header& header, const u8* file) {
  const int used = 2 * header.components;
  if (threadIdx.x < used) {
    const u8* counts = file + header.huffman[threadIdx.x];
    int code = 0, index = 0;
    for (int length = 1; length <= 16; length++) {
      tables[threadIdx.x].first[length] = index - code;
      index += counts[length - 1];
      code += counts[length - 1];
      tables[threadIdx.x].limit[length] = code << (16 - length);
      code *= 2;
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < used * 256; i += HUFFMAN_THREADS) {
    Table& table = tables[i / 256];
    if (i % 256 < table.limit[16] + table.first[16])
      table.symbols[i % 256] = file[header.huffman[i / 256] + 16 + i % 256];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < used << FAST_BITS; i += HUFFMAN_THREADS) {
    const int table = i >> FAST_BITS, code = i % (1 << FAST_BITS);
    tables[table].fast[code] = search(tables[table], table % 2 == 0, (u32)code << (32 - FAST_BITS), 1, FAST_BITS);
  }
  __syncthreads();
}

// Where a walk stands in its MCU, whose blocks are numbered luma first, then Cb and Cr.
struct Cursor {
  int luma_blocks, mcu_blocks, block, component, coefficient;
  // Moved along, not indexed anew: on Hopper, finding the base of shared memory takes a slow instruction.
  const Table* table;

  __device__ __forceinline__ Cursor(const Tables& tables, const Scan& scan, int first_block)
      : luma_blocks(scan.header.luma_rows * scan.header.luma_columns),
        mcu_blocks(scan.region.mcu_blocks),
        block(first_block),
        component(max(block - luma_blocks + 1, 0)),
        coefficient(0),
        table(tables + 2 * component) {}

  __device__ __forceinline__ u32 look_up(u32 window) const {
    const u32 symbol = table->fast[window >> (32 - FAST_BITS)];
    return symbol ? symbol : search(*table, coefficient == 0, window, FAST_BITS + 1, 16);
  }

  __device__ __forceinline__ void pass(u32 symbol) {
    table += coefficient == 0;
    coefficient += advance(symbol);
  }

  __device__ __forceinline__ void next_block() {
    table -= 2 * component + 1;
    block = block + 1 == mcu_blocks ? 0 : block + 1;
    component = max(block - luma_blocks + 1, 0);
    table += 2 * component;
    coefficient = 0;
  }
};

// The signed value that follows a symbol's code.
__device__ __forceinline__ int signed_value(u32 symbol, u32 window) {
  const int mask = (1 << value_bits(symbol)) - 1;
  const int value = window >> (32 - consumed_bits(symbol)) & mask;
  return 2 * value > mask ? value : value - mask;
}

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
    // Written as one branch, the load is followed by a move of its result, which waits for it at once.
    const bool crossed = (before ^ bit) & 32;
    high = crossed ? low : high;
    low = crossed ? ahead : low;
    if (crossed) ahead = stream[bit / 32 + 2];
  }
};
