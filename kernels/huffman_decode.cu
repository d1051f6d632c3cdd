// Decodes the coefficients of each image's region, from a table of entry points.
//
// In:      `streams`, `entries`, `entry_counts`.
// Out:     `coefficients`, zeroed beforehand: 64 for each block in zigzag order, blocks in the scan's order,
//          the region's MCUs only. `damaged`, also zeroed, gets a 1 for each image whose data fails or runs
//          out before the region's last block.
// Threads: a block for each section; a thread takes an entry at a time. Entries outside the region are skipped
//          if `huffman_sync` has seen them to be sound, and the others go to the first threads, to fill whole warps.
// Bound:   by the latency of one symbol times the longest entry, and by the scattered 2-byte stores.

#include "huffman.cuh"

// Whether any of the MCUs from `first` to `last`, in scan order, lies in the region.
__device__ __forceinline__ bool touches(const Region& region, int first, int last) {
  int row = first / region.image_columns, column = first % region.image_columns;
  if (column >= region.left + region.columns) row++, column = 0;
  if (row < region.top) row = region.top, column = 0;
  return row * region.image_columns + max(column, region.left) <= last;
}

// Whether the blocks between two entries must be decoded: for their values, or to see that they are sound.
__device__ __forceinline__ bool needed(const Region& region, const Entry& entry, const Entry& next) {
  const int end_block = min(next.block, region.needed_blocks);
  return end_block > entry.block &&
         (!entry.checked || touches(region, entry.block / region.mcu_blocks, (end_block - 1) / region.mcu_blocks));
}

__device__ __forceinline__ void store(Cursor& cursor, u32 symbol, int value, short* block, bool inside) {
  cursor.coefficient += advance(symbol);
  if (inside && value) __stwb(block + (u32)min(cursor.coefficient, 64) - 1, (short)value);
}

// Decodes a short AC symbol, if one comes next in this block.
__device__ __forceinline__ u32 decode_short(Cursor& cursor, u32 window, short* block, bool inside) {
  const u32 symbol = cursor.coefficient < 64 ? cursor.tables->ac.fast[window >> (32 - FAST_BITS)] : 0;
  store(cursor, symbol, signed_value(symbol, window), block, inside);
  return symbol;
}

// Decodes the blocks from `entry.block` to `end_block`, and says if they were sound. All lanes of a warp call
// it together.
__device__ __forceinline__ bool decode(const Tables& tables, const Scan& scan, const u32* streams, const Entry entry,
                                       int end_block, u32 limit, short* coefficients) {
  const Region& region = scan.region;
  coefficients = in_registers(coefficients);
  BitReader reader(streams + scan.stream / 4, entry.bit);
  Cursor cursor(tables, scan, entry.block % region.mcu_blocks);
  Predictors dc = {entry.dc[0], entry.dc[1], entry.dc[2]};
  const int mcu = entry.block / region.mcu_blocks, region_row_blocks = region.columns * region.mcu_blocks;
  // Counted in blocks from the region's corner, so both are negative before it.
  int row_start = (mcu / region.image_columns - region.top) * region_row_blocks;
  int in_row = (mcu % region.image_columns - region.left) * region.mcu_blocks + cursor.block;
  const int row_first = -region.left * region.mcu_blocks;
  const int row_end = row_first + region.image_columns * region.mcu_blocks;
  int left = end_block - entry.block;
  int sound = true;
  // The loop is built as that of huffman_walk.cuh.
  while (__any_sync(ALL_LANES, left > 0)) {
    if (left > 0) {
      const bool inside = row_start >= 0 && (u32)in_row < (u32)region_row_blocks;
      short* block = in_registers(coefficients + (inside ? 64u * (row_start + in_row) : 0));
      const u32 window = reader.window(), symbol = cursor.look_up(window, sound);
      const int value = signed_value(symbol, window), level = dc.add(cursor.component, cursor.coefficient ? 0 : value);
      store(cursor, symbol, cursor.coefficient ? value : level, block, inside);
      reader.consume(symbol);
#pragma unroll
      for (int pair = 0; pair < DECODE_STEPS / 2; pair++) {
        const u32 both = reader.window(), first = decode_short(cursor, both, block, inside);
        reader.consume(first + decode_short(cursor, behind(first, both), block, inside));
      }
      if (cursor.coefficient >= 64) {
        cursor.next_block();
        if (++in_row == row_end) in_row = row_first, row_start += region_row_blocks;
        sound &= reader.bit() <= limit;
        left = sound ? left - 1 : 0;
      }
    }
  }
  return sound;
}

extern "C" __global__ void __launch_bounds__(HUFFMAN_THREADS, 1024 / HUFFMAN_THREADS)
    huffman_decode(const Section* __restrict__ sections, const Scan* __restrict__ scans, const u8* __restrict__ files,
                   const u32* __restrict__ streams, const Entry* __restrict__ entries,
                   const int* __restrict__ entry_counts, short* __restrict__ coefficients, int* __restrict__ damaged) {
  __shared__ Tables tables;
  __shared__ int chosen[HUFFMAN_THREADS];
  __shared__ u32 warp_sums[HUFFMAN_THREADS / WARP];

  const Section section = sections[blockIdx.x];
  const Scan& scan = scans[section.scan];
  const Region& region = scan.region;
  const int count = entry_counts[section.scan];
  entries += scan.entries;

  bool sound = entries[count].block >= region.needed_blocks, built = false;
  for (int base = section.index * HUFFMAN_THREADS; base < count; base += scan.sections * HUFFMAN_THREADS) {
    const int own = base + threadIdx.x;
    const bool wanted = own < count && needed(region, entries[own], entries[own + 1]);
    u32 total;
    const u32 place = sum_before(wanted, warp_sums, total);
    if (!total) continue;
    if (wanted) chosen[place] = own;
    if (!built) build_tables(tables, scan.header, files + scan.file), built = true;
    __syncthreads();
    if (threadIdx.x / WARP * WARP < total) {
      const int index = chosen[min(threadIdx.x, total - 1)];
      const Entry next = entries[index + 1];
      const int end_block = threadIdx.x < total ? min(next.block, region.needed_blocks) : 0;
      sound &= decode(tables, scan, streams, entries[index], end_block, next.bit, coefficients + 64 * scan.blocks);
    }
  }
  if (__syncthreads_or(!sound) && threadIdx.x == 0) damaged[scan.place] = 1;
}
