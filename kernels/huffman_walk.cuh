// Skipping through one piece of a scan, counting its blocks and summing its DC differences.

#include "huffman.cuh"

// The pieces of a scan without restart markers, for which `unstuff` leaves two entries. Others have none.
__device__ __forceinline__ int count_pieces(const Scan& scan, const Entry* entries) {
  return scan.region.intervals > 1 ? 0 : (entries[1].bit + PIECE_BITS - 1) / PIECE_BITS;
}

// A walk needs no AC values, so `runs` gives the sum of all symbols whose codes lie in the FAST_BITS. Those before
// the last advance by RUN_REACH at most, so a run that starts further from the block's end stays in the block.
constexpr int RUN_REACH = 8;

__device__ __forceinline__ void build_walk_tables(Tables& tables, const Header& header, const u8* file) {
  build_tables(tables, header, file);
#pragma unroll 1
  for (u32 i = threadIdx.x; i < header.components * FAST_CODES; i += HUFFMAN_THREADS) {
    ComponentTables& own = tables[i / FAST_CODES];
    int bits = 0, moved = 0;
#pragma unroll 1
    while (bits < FAST_BITS && moved <= RUN_REACH) {
      const u32 symbol = own.ac.fast[(i << bits) % FAST_CODES];
      const int end = bits + consumed_bits(symbol);
      if (!symbol || end - value_bits(symbol) > FAST_BITS || end > SHORT_BITS) break;
      bits = end, moved += advance(symbol);
    }
    own.runs[i % FAST_CODES] = make_symbol(bits, 0, min(moved, END_OF_BLOCK));
  }
  __syncthreads();
}

// Passes one or more short AC symbols, if any come next in this block.
__device__ __forceinline__ u32 skip_short(Cursor& cursor, u32 window) {
  const u16* table = cursor.coefficient < 64 - RUN_REACH ? cursor.tables->runs : cursor.tables->ac.fast;
  const u32 symbols = cursor.coefficient < 64 ? table[window >> (32 - FAST_BITS)] : 0;
  cursor.coefficient += advance(symbols);
  return symbols;
}

// Walks whole blocks from `bit`, where block `phase` of an MCU is taken to start, until it leaves piece `index`.
// All lanes of a warp call it together; those that are not `wanted` only keep the others company.
__device__ __forceinline__ Piece walk(const Tables& tables, const Scan& scan, const u32* streams, u32 stream_bits,
                                      int index, u32 bit, int phase, bool wanted) {
  const u32 limit = wanted ? min((index + 1u) * PIECE_BITS, stream_bits) : 0;
  BitReader reader(streams + scan.stream / 4, wanted ? bit : 0);
  Cursor cursor(tables, scan, phase);
  Predictors dc = {0, 0, 0};
  int blocks = 0, clean = true;
  if (bit >= limit) cursor.coefficient = 64;  // where a lane rests
  // Some lane is always at a block's start or at a long code, so a warp pays for those in every turn. Each turn
  // therefore goes on with several cheap steps. The vote keeps this one flat loop. Without it the compiler nests
  // a loop for each block, and lanes wait for each other at every block's end.
  while (__any_sync(ALL_LANES, cursor.coefficient < 64)) {
    if (cursor.coefficient < 64) {
      const u32 window = reader.window(), symbol = cursor.look_up(window, clean);
      dc.add(cursor.component, cursor.coefficient ? 0 : signed_value(symbol, window));
      cursor.coefficient += advance(symbol);
      reader.consume(symbol);
#pragma unroll
      for (int pair = 0; pair < WALK_STEPS / 2; pair++) {
        const u32 both = reader.window(), first = skip_short(cursor, both);
        reader.consume(first + skip_short(cursor, behind(first, both)));
      }
      if (cursor.coefficient >= 64) {
        cursor.next_block(), blocks++;
        if (reader.bit() >= limit) cursor.coefficient = 64;
      }
    }
  }
  // A block that runs past the end of the data is damage, or the padding after the last block.
  clean &= reader.bit() <= stream_bits;
  const u32 end = min(reader.bit(), stream_bits);
  return {bit, end, (u16)blocks, {(u16)dc.y, (u16)dc.cb, (u16)dc.cr}, (u8)phase, (u8)cursor.block, (u16)clean};
}
