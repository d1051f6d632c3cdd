// Finds block boundaries in scans that have no restart markers (Weissenberger and Schmidt, arXiv 2111.09219).
//
// Each thread walks a piece of the scan from a guessed start. Huffman codes tend to fall into step by themselves,
// so most walks end at a true block boundary. Each thread then starts again from where its neighbour ended, until
// no start changes. The first thread never moves, so this ends even for scans that never fall into step, such as a
// flat white image's.
//
// In:      `streams`, and their lengths in `entries`.
// Out:     `pieces`. Within a section each starts where the one before it ends; `huffman_link` joins the sections.
// Threads: a block for each section, a thread for each piece.
// Bound:   by the latency of one symbol (window, table, consume) times a piece's symbols times the rounds.

#include "huffman_walk.cuh"

extern "C" __global__ void __launch_bounds__(HUFFMAN_THREADS, 1024 / HUFFMAN_THREADS)
    huffman_sync(const Section* __restrict__ sections, const Scan* __restrict__ scans, const u8* __restrict__ files,
                 const u32* __restrict__ streams, const Entry* __restrict__ entries, Piece* __restrict__ pieces) {
  __shared__ Tables tables;
  __shared__ u32 end_bits[HUFFMAN_THREADS];
  __shared__ u8 end_phases[HUFFMAN_THREADS];

  const Section section = sections[blockIdx.x];
  const Scan& scan = scans[section.scan];
  const int count = count_pieces(scan, entries + scan.entries);
  if (section.index * HUFFMAN_THREADS >= count) return;
  build_tables(tables, scan.header, files + scan.file);

  const int thread = threadIdx.x, index = section.index * HUFFMAN_THREADS + thread;
  const u32 stream_bits = entries[scan.entries + 1].bit;
  u32 bit = index * PIECE_BITS;
  int phase = 0;
  bool moved = index < count;
  do {
    const Piece walked = walk(tables, scan, streams, stream_bits, index, bit, phase, moved);
    if (moved) {
      pieces[blockIdx.x * HUFFMAN_THREADS + thread] = walked;
      end_bits[thread] = walked.end, end_phases[thread] = walked.end_phase;
    }
    __syncthreads();
    moved = thread > 0 && index < count && (bit != end_bits[thread - 1] || phase != end_phases[thread - 1]);
    if (moved) bit = end_bits[thread - 1], phase = end_phases[thread - 1];
  } while (__syncthreads_or(moved));
}
