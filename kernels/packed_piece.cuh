// A piece in one word, as the host remembers it: how far behind the piece's first bit the walk starts, its blocks,
// whether it is clean, and its three DC sums.

constexpr int START_BITS = 11, BLOCKS_BITS = 13, SUM_BITS = 13;

// UNFIT if a value is too large, which only damage brings about.
__device__ __forceinline__ u64 pack_piece(const Piece& piece, int index) {
  const u32 start = piece.start - index * PIECE_BITS;
  u32 excess = start >> START_BITS | (piece.blocks + 1) >> BLOCKS_BITS;
  u64 word = (start << BLOCKS_BITS | piece.blocks) << 1 | piece.clean;
#pragma unroll
  for (int component = 0; component < 3; component++) {
    const u16 sum = piece.dc[component] + (1 << (SUM_BITS - 1));
    word = word << SUM_BITS | sum, excess |= sum >> SUM_BITS;
  }
  return excess ? (u64)UNFIT : word;
}

__device__ __forceinline__ Piece unpack_piece(u64 word, int index) {
  Piece piece = {};
#pragma unroll
  for (int component = 2; component >= 0; component--) {
    piece.dc[component] = word % (1 << SUM_BITS) - (1 << (SUM_BITS - 1));
    word >>= SUM_BITS;
  }
  piece.clean = word & 1, piece.blocks = (word >> 1) % (1 << BLOCKS_BITS);
  piece.start = index * PIECE_BITS + (word >> (1 + BLOCKS_BITS));
  return piece;
}
