// Skipping through one piece of a scan, counting its blocks and summing its DC differences.

#include "huffman.cuh"

// The pieces of a scan without restart markers, for which `unstuff` leaves two entries. Others have none.
__device__ __forceinline__ int count_pieces(const Scan& scan, const Entry* entries) {
  return scan.region.intervals > 1 ? 0 : (entries[1].bit + PIECE_BITS - 1) / PIECE_BITS;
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
  // The vote keeps this one flat loop. Without it the compiler nests a loop for each block, and lanes wait for
  // each other at every block's end.
  while (__any_sync(ALL_LANES, cursor.coefficient || reader.bit < limit)) {
    if (cursor.coefficient || reader.bit < limit) {
      const u32 window = reader.window();
      u32 symbol = cursor.look_up(window);
      if (!symbol) symbol = SKIP_BAD_CODE, clean = false;
      reader.consume(consumed_bits(symbol));
      if (cursor.coefficient == 0) dc.add(cursor.component, signed_value(symbol, window));
      cursor.pass(symbol);
      if (cursor.coefficient >= 64) cursor.next_block(), blocks++;
    }
  }
  // A block that runs past the end of the data is damage, or the padding after the last block.
  clean &= reader.bit <= stream_bits;
  const u32 end = min(reader.bit, stream_bits);
  return {bit, end, (u16)blocks, {(u16)dc.y, (u16)dc.cb, (u16)dc.cr}, (u8)phase, (u8)cursor.block, (u16)clean};
}
