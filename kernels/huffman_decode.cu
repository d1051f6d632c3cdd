// Decodes the coefficients of each image's region, from a table of entry points.
//
// In:      `streams`, `entries`, `entry_counts`.
// Out:     `coefficients`, zeroed beforehand: 64 for each block in zigzag order, blocks in the scan's order,
//          the region's MCUs only. `damaged`, also zeroed, gets a 1 for each image whose data fails or runs
//          out before the region's last block.
// Threads: a block for each image; a thread takes an entry at a time. Entries outside the region are skipped
//          if `huffman_sync` has seen them to be sound.
// Bound:   by the latency of one symbol times the longest entry, and by the scattered 2-byte stores.

#include "huffman.cuh"

// Whether any of the MCUs from `first` to `last`, in scan order, lies in the region.
__device__ __forceinline__ bool touches(const Region& region, int first, int last) {
  int row = first / region.image_columns, column = first % region.image_columns;
  if (column >= region.left + region.columns) row++, column = 0;
  if (row < region.top) row = region.top, column = 0;
  return row * region.image_columns + max(column, region.left) <= last;
}

// Decodes the blocks from `entry.block` to `end_block`, and says if they were sound. All lanes of a warp call
// it together.
__device__ __forceinline__ bool decode(const Tables& tables, const u32* stream, const Entry entry, int end_block,
                                       u32 limit, const Region region, int luma_blocks, short* coefficients) {
  BitReader reader(stream, entry.bit);
  Predictors dc = {entry.dc[0], entry.dc[1], entry.dc[2]};
  const int mcu = entry.block / region.mcu_blocks, region_row_blocks = region.columns * region.mcu_blocks;
  int block = entry.block % region.mcu_blocks, component = component_of(block, luma_blocks), index = 0;
  // Counted in blocks from the region's corner, so both are negative before it.
  int row_start = (mcu / region.image_columns - region.top) * region_row_blocks;
  int in_row = (mcu % region.image_columns - region.left) * region.mcu_blocks + block;
  const int row_first = -region.left * region.mcu_blocks;
  const int row_end = row_first + region.image_columns * region.mcu_blocks;
  int left = end_block - entry.block;
  bool sound = true;
  // The vote keeps this one flat loop; see huffman_sync.cu.
  while (__any_sync(ALL_LANES, left > 0)) {
    if (left > 0) {
      const u32 window = reader.window();
      u32 symbol = look_up(tables, 2 * component + (index != 0), window);
      if (!symbol) symbol = SKIP_BAD_CODE, sound = false;
      reader.consume(consumed_bits(symbol));
      int value = signed_value(symbol, window);
      if (index == 0) value = dc.add(component, value);
      index += advance(symbol);
      if (value && row_start >= 0 && (u32)in_row < (u32)region_row_blocks) {
        coefficients[(u32)(64 * (row_start + in_row) + min(index - 1, 63))] = value;
      }
      if (index >= 64) {
        index = 0;
        block = block + 1 == region.mcu_blocks ? 0 : block + 1;
        component = component_of(block, luma_blocks);
        if (++in_row == row_end) in_row = row_first, row_start += region_row_blocks;
        sound &= reader.bit <= limit;
        left = sound ? left - 1 : 0;
      }
    }
  }
  return sound;
}

extern "C" __global__ void __launch_bounds__(HUFFMAN_THREADS)
    huffman_decode(const Scan* __restrict__ scans, const u8* __restrict__ files, const u32* __restrict__ streams,
                   const Entry* __restrict__ entries, const int* __restrict__ entry_counts,
                   short* __restrict__ coefficients, int* __restrict__ damaged) {
  __shared__ Tables tables;

  const Scan& scan = scans[blockIdx.x];
  const Region region = scan.region;
  const int count = entry_counts[blockIdx.x], luma_blocks = scan.header.luma_rows * scan.header.luma_columns;
  entries += scan.entries;
  build_tables(tables, scan.header, files + scan.file);

  bool sound = entries[count].block >= region.needed_blocks;
  for (int base = 0; base < count; base += HUFFMAN_THREADS) {
    const int index = min(base + (int)threadIdx.x, count);
    const Entry entry = entries[index], next = entries[min(index + 1, count)];
    int end_block = min(next.block, region.needed_blocks);
    if (entry.checked && !touches(region, entry.block / region.mcu_blocks, (end_block - 1) / region.mcu_blocks)) {
      end_block = 0;
    }
    sound &= decode(tables, streams + scan.stream / 4, entry, end_block, next.bit, region, luma_blocks,
                    coefficients + 64 * scan.blocks);
  }
  if (__syncthreads_or(!sound) && threadIdx.x == 0) damaged[scan.place] = 1;
}
