// Huffman tables in shared memory and a bit reader, for the kernels that walk a scan.

#include "common.cuh"

constexpr int FAST_BITS = 10;  // covers 99.6% of ImageNet's symbols
constexpr int FAST_CODES = 1 << FAST_BITS;
// The most that an entry of a look-up table consumes, so that two fit one window.
constexpr int SHORT_BITS = 16;

// A decoded symbol in 16 bits: the bits to consume (code and value), the bits of the value, and how far it
// moves through the block. Bit 5 is free for a carry. Zero does nothing, and stands for what a table lacks.
__device__ __forceinline__ u32 make_symbol(int consumed, int value_bits, int advance) {
  return consumed | value_bits << 6 | advance << 10;
}
__device__ __forceinline__ int consumed_bits(u32 symbol) { return symbol & 31; }
__device__ __forceinline__ int value_bits(u32 symbol) { return symbol >> 6 & 15; }
__device__ __forceinline__ int advance(u32 symbol) { return symbol >> 10; }
constexpr int END_OF_BLOCK = 63;  // as an advance

struct Table {
  u16 fast[FAST_CODES];
  int limit[17];  // codes of this length, padded to 16 bits, are below it
  int first[17];  // add to a code to get its index in `symbols`
  u16 symbols[256];
};

struct ComponentTables {
  Table dc, ac;
  u16 runs[FAST_CODES];  // see huffman_walk.cuh
};
typedef ComponentTables Tables[3];

// In the header's order.
__device__ __forceinline__ Table& numbered(Tables& tables, int number) {
  return number % 2 ? tables[number / 2].ac : tables[number / 2].dc;
}

// Any symbol, by bisection of the code lengths. `window` has the next bits of the stream from its top.
__device__ __forceinline__ u32 search(const Table& table, u32 window) {
  const int code = window >> 16;
  const int* limit = table.limit + 1;
#pragma unroll
  for (int step = 8; step; step /= 2) limit += code >= limit[step - 1] ? step : 0;
  const int length = limit - table.limit;
  return code < *limit ? table.symbols[(code >> (16 - length)) + table.first[length]] : 0;
}

// Nearly every file has tables of its own, so each block builds them from the file. The host has checked them.
__device__ __forceinline__ void build_tables(Tables& tables, const Header& header, const u8* file) {
  const int used = 2 * header.components, lane = threadIdx.x % WARP;
#pragma unroll 1
  for (int number = threadIdx.x / WARP; number < used; number += HUFFMAN_THREADS / WARP) {
    Table& table = numbered(tables, number);
    const u8* counts = file + header.huffman[number];
    int code = 0, index = 0;
#pragma unroll 1
    for (int length = 1; length <= 16; length++) {
      const int count = counts[length - 1];
      if (lane == 0) table.first[length] = index - code, table.limit[length] = (code + count) << (16 - length);
#pragma unroll 1
      for (int i = index + lane; i < index + count; i += WARP) {
        const int bits = counts[16 + i] & 15, zeros = counts[16 + i] >> 4;
        table.symbols[i] =
            make_symbol(length + bits, bits, number % 2 && !bits && zeros < 15 ? END_OF_BLOCK : zeros + 1);
      }
      index += count, code = 2 * (code + count);
    }
  }
  __syncthreads();
#pragma unroll 1
  for (int number = 0; number < used; number++) {
    Table& table = numbered(tables, number);
#pragma unroll 1
    for (u32 code = threadIdx.x; code < FAST_CODES; code += HUFFMAN_THREADS) {
      const u32 symbol = search(table, code << (32 - FAST_BITS));
      const bool fits = consumed_bits(symbol) - value_bits(symbol) <= FAST_BITS && consumed_bits(symbol) <= SHORT_BITS;
      table.fast[code] = fits ? symbol : 0;
    }
  }
  __syncthreads();
}

// Where a walk stands in its MCU, whose blocks are numbered luma first, then Cb and Cr.
struct Cursor {
  int luma_blocks, mcu_blocks, block, component, coefficient;
  // Moved along, not indexed anew: on Hopper, finding the base of shared memory takes a slow instruction.
  const ComponentTables* tables;

  __device__ __forceinline__ Cursor(const Tables& all, const Scan& scan, int first_block)
      : luma_blocks(scan.header.luma_rows * scan.header.luma_columns),
        mcu_blocks(scan.region.mcu_blocks),
        block(first_block),
        component(max(block - luma_blocks + 1, 0)),
        coefficient(0),
        tables(all + component) {}

  // Any symbol, DC or AC. A code that the table lacks ends the block, and clears `sound`.
  __device__ __forceinline__ u32 look_up(u32 window, int& sound) {
    const Table& table = coefficient ? tables->ac : tables->dc;
    u32 symbol = table.fast[window >> (32 - FAST_BITS)];
    if (!symbol) {
      symbol = search(table, window);
      if (!symbol) symbol = make_symbol(16, 0, 0), coefficient = 64, sound = false;
    }
    return symbol;
  }

  __device__ __forceinline__ void next_block() {
    const int before = component;
    block = block + 1 == mcu_blocks ? 0 : block + 1;
    component = max(block - luma_blocks + 1, 0);
    tables = (const ComponentTables*)((const u8*)tables + (component - before) * (int)sizeof(ComponentTables));
    coefficient = 0;
  }
};

// The signed value that follows a symbol's code.
__device__ __forceinline__ int signed_value(u32 symbol, u32 window) {
  const u32 bits = __funnelshift_l(0, window, symbol - value_bits(symbol));
  const u32 negative = (int)~bits >> 31;  // a leading zero stands for a minus sign
  return __funnelshift_l(bits, negative, value_bits(symbol)) - negative;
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
  u32 word, shift;  // only the low five bits of `shift` count
  u32 high, low, ahead;

  __device__ __forceinline__ BitReader(const u32* words, u32 start)
      : stream(in_registers(words)), word(start / 32), shift(start), high(load(0)), low(load(1)), ahead(load(2)) {}

  __device__ __forceinline__ u32 load(int step) const { return __ldg(stream + word + step); }

  __device__ __forceinline__ u32 bit() const { return 32 * word + shift % 32; }

  __device__ __forceinline__ u32 window() const { return __funnelshift_l(low, high, shift); }

  // `symbols` is one, or the sum of two short ones.
  __device__ __forceinline__ void consume(u32 symbols) {
    const u32 before = shift;
    shift += symbols;
    // Written as one branch, the load is followed by a move of its result, which waits for it at once.
    const u32 crossed = (before ^ shift) & 32;
    word += crossed / 32;
    high = crossed ? low : high;
    low = crossed ? ahead : low;
    if (crossed) ahead = load(2);
  }
};

// What is left of a window behind a symbol.
__device__ __forceinline__ u32 behind(u32 symbol, u32 window) { return __funnelshift_l(0, window, symbol); }
