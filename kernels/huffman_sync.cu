// Finds entry points into scans that have no restart markers (Weissenberger and Schmidt, arXiv 2111.09219).
//
// Each thread walks a piece of the scan from a guessed start. Huffman codes tend to fall into step by
// themselves, so most walks end at a true block boundary. Each thread then starts again from where its
// neighbour ended, until no start changes. Thread 0 is always right, so this ends even for scans that never
// fall into step, such as a flat white image's.
//
// In:      `streams`, and the two entries that `unstuff` gave such a scan.
// Out:     `entries` with bit, block number and DC values, and `entry_counts`.
// Threads: a block for each image, a thread for each piece. Small images leave most warps idle.
// Bound:   by the latency of one symbol (window, table, consume) times the longest piece times the rounds.

#include "huffman.cuh"

struct Position {
  u32 bit;
  int block_in_mcu;
};

struct Walk {
  Position end;
  int blocks;
  Predictors dc_sums;
  bool clean;
};

// Walks whole blocks until `limit` is reached. All lanes of a warp call it together.
__device__ __forceinline__ Walk walk(const Tables& tables, const u32* stream, Position start, u32 limit,
                                     int luma_blocks, int mcu_blocks) {
  BitReader reader(stream, start.bit);
  Walk result = {start, 0, {0, 0, 0}, true};
  int block = start.block_in_mcu, component = component_of(block, luma_blocks), index = 0;
  bool going = reader.bit < limit;
  // The vote keeps this one flat loop. Without it the compiler nests a loop for each block, and lanes wait
  // for each other at every block's end.
  while (__any_sync(ALL_LANES, going)) {
    if (going) {
      const u32 window = reader.window();
      u32 symbol = look_up(tables, 2 * component + (index != 0), window);
      if (!symbol) symbol = SKIP_BAD_CODE, result.clean = false;
      reader.consume(consumed_bits(symbol));
      if (index == 0) result.dc_sums.add(component, signed_value(symbol, window));
      index += advance(symbol);
      if (index >= 64) {
        index = 0;
        result.blocks++;
        block = block + 1 == mcu_blocks ? 0 : block + 1;
        component = component_of(block, luma_blocks);
        going = reader.bit < limit;
      }
    }
  }
  result.end = {reader.bit, block};
  return result;
}

extern "C" __global__ void __launch_bounds__(HUFFMAN_THREADS)
    huffman_sync(const Scan* __restrict__ scans, const u8* __restrict__ files, const u32* __restrict__ streams,
                 Entry* entries, int* __restrict__ entry_counts) {
  __shared__ Tables tables;
  __shared__ Position ends[HUFFMAN_THREADS];
  __shared__ u32 warp_sums[HUFFMAN_THREADS / WARP];

  const Scan& scan = scans[blockIdx.x];
  entries += scan.entries;
  if (scan.region.intervals > 1) return;
  const Entry last = entries[1];
  if (last.bit <= MIN_PIECE_BITS) return;
  build_tables(tables, scan.header, files + scan.file);

  const u32* stream = streams + scan.stream / 4;
  const int thread = threadIdx.x, luma_blocks = scan.header.luma_rows * scan.header.luma_columns;
  const u32 piece_bits = max((u32)MIN_PIECE_BITS, (last.bit + HUFFMAN_THREADS - 1) / HUFFMAN_THREADS);
  const int pieces = (last.bit + piece_bits - 1) / piece_bits;
  const u32 limit = min((thread + 1) * piece_bits, last.bit);
  Position start = {min(thread * piece_bits, last.bit), 0};
  Walk mine = {start, 0, {0, 0, 0}, true};
  bool moved = thread < pieces;
  do {
    const Walk again = walk(tables, stream, start, moved ? limit : 0, luma_blocks, scan.region.mcu_blocks);
    if (moved) {
      mine = again;
      // A block that runs past the end of the data is damage, or the padding after the last block.
      mine.clean &= mine.end.bit <= last.bit;
      ends[thread] = {min(mine.end.bit, last.bit), mine.end.block_in_mcu};
    }
    __syncthreads();
    moved = false;
    if (thread > 0 && thread < pieces) {
      const Position found = ends[thread - 1];
      moved = found.bit != start.bit || found.block_in_mcu != start.block_in_mcu;
      start = found;
    }
  } while (__syncthreads_or(moved));

  u32 total;
  const u32 block = sum_before(mine.blocks, warp_sums, total);
  const u16 y = sum_before(mine.dc_sums.y, warp_sums, total);
  const u16 cb = sum_before(mine.dc_sums.cb, warp_sums, total);
  const u16 cr = sum_before(mine.dc_sums.cr, warp_sums, total);
  // The last piece answers for all blocks that are left, however few it holds.
  const u16 checked = mine.clean && thread + 1 < pieces;
  if (thread < pieces) entries[thread] = {start.bit, min((int)block, last.block), {y, cb, cr}, checked};
  if (thread == 0) {
    entries[pieces] = last;
    entry_counts[blockIdx.x] = pieces;
  }
}
