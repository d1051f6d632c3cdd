// Joins the sections that `huffman_sync` walked apart, and turns pieces into entry points.
//
// A section's first piece started from a guess. One thread at each seam walks it again from the true start, and
// goes on to the next piece for as long as that no longer follows. Seams advance in step, so they never meet.
//
// In:      `pieces`, which it corrects; or for a remembered scan, its `words`.
// Out:     `entries` with bit, block number and DC values, and `entry_counts`; for other scans, `words`.
// Threads: a block for each image; a thread for each seam, and then for each piece in turn.
// Bound:   by the latency of the one or two walks at a seam. A scan of one section needs none.

#include "huffman_walk.cuh"
#include "packed_piece.cuh"

extern "C" __global__ void __launch_bounds__(HUFFMAN_THREADS, 1024 / HUFFMAN_THREADS)
    huffman_link(const Scan* __restrict__ scans, const u8* __restrict__ files, const u32* __restrict__ streams,
                 Piece* pieces, u64* __restrict__ words, Entry* entries, int* __restrict__ entry_counts) {
  __shared__ Tables tables;
  __shared__ u32 warp_sums[HUFFMAN_THREADS / WARP];

  const Scan& scan = scans[blockIdx.x];
  if (scan.header.progressive) return;
  entries += scan.entries, pieces += scan.first_section * HUFFMAN_THREADS, words += scan.first_word;
  const int thread = threadIdx.x, count = count_pieces(scan, entries);
  // The host counted pieces before the stuffing was removed.
  for (int index = (count > 1 ? count : 0) + thread; index < scan.words; index += HUFFMAN_THREADS) words[index] = 0;
  if (count <= 1) return;
  const Entry last = entries[1];
  const int walked_pieces = scan.remembered ? 0 : count;
  if (walked_pieces > HUFFMAN_THREADS) build_walk_tables(tables, scan.header, files + scan.file);

  for (int seam = 1; seam * HUFFMAN_THREADS < walked_pieces; seam += HUFFMAN_THREADS) {
    bool moved = true;
    for (int index = (seam + thread) * HUFFMAN_THREADS;; index++) {
      moved &= index < count;
      const u32 bit = moved ? pieces[index - 1].end : 0;
      const int phase = moved ? pieces[index - 1].end_phase : 0;
      moved = moved && (pieces[index].start != bit || pieces[index].start_phase != phase);
      if (!__syncthreads_or(moved)) break;
      const Piece walked = walk(tables, scan, streams, last.bit, index, bit, phase, moved);
      if (moved) pieces[index] = walked;
      __syncthreads();
    }
  }

  u32 blocks = 0, dc[3] = {0, 0, 0}, total;
  for (int base = 0; base < count; base += HUFFMAN_THREADS) {
    const int index = base + thread;
    const int own = min(index, count - 1);
    const Piece piece = scan.remembered ? unpack_piece(words[own], own) : pieces[own];
    if (!scan.remembered && index < count) words[index] = pack_piece(piece, index);
    // The last piece answers for all blocks that are left, however few it holds.
    Entry entry = {piece.start, 0, {0, 0, 0}, piece.clean && index + 1 < count};
    entry.block = min((int)(blocks + sum_before(piece.blocks, warp_sums, total)), last.block);
    blocks += total;
#pragma unroll
    for (int component = 0; component < 3; component++) {
      entry.dc[component] = dc[component] + sum_before(piece.dc[component], warp_sums, total);
      dc[component] += total;
    }
    if (index < count) entries[index] = entry;
  }
  if (thread == 0) entries[count] = last, entry_counts[blockIdx.x] = count;
}
