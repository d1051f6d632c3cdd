// Finds block boundaries in scans that have no restart markers (Weissenberger and Schmidt, arXiv 2111.09219).
//
// Each thread walks the end of a piece of the scan from a guessed start. Huffman codes tend to fall into step by
// themselves, so most walks end at a true block boundary. Each piece is then walked from where the one before it
// ended, until no start changes. The first piece never moves, so this ends even for scans that never fall into
// step, such as a flat white image's. A scan whose entry points are remembered needs none of this.
//
// In:      `streams`, and their lengths in `entries`.
// Out:     `pieces`. Within a section each starts where the one before it ends; `huffman_link` joins the sections.
// Threads: a block for each section, a thread for each piece. Late rounds have few walks, which the first
//          threads take, so that the other warps rest.
// Bound:   by the latency of one look-up in shared memory times a piece's look-ups times the rounds.

#include "huffman_walk.cuh"

// The look-ups' latency is hidden only by other warps. This bounds the registers; Turing holds fewer threads.
#if __CUDA_ARCH__ == 750
constexpr int RESIDENT_THREADS = 1024;
#else
constexpr int RESIDENT_THREADS = 1536;
#endif

// Where a block starts, and its number in the MCU.
struct Boundary {
  u32 bit;
  int phase;
};

extern "C" __global__ void __launch_bounds__(HUFFMAN_THREADS, RESIDENT_THREADS / HUFFMAN_THREADS)
    huffman_sync(const Section* __restrict__ sections, const Scan* __restrict__ scans, const u8* __restrict__ files,
                 const u32* __restrict__ streams, const Entry* __restrict__ entries, Piece* __restrict__ pieces) {
  __shared__ Tables tables;
  __shared__ Boundary starts[HUFFMAN_THREADS], ends[HUFFMAN_THREADS];
  __shared__ u16 chosen[HUFFMAN_THREADS];
  __shared__ u32 warp_sums[HUFFMAN_THREADS / WARP];

  const Section section = sections[blockIdx.x];
  const Scan& scan = scans[section.scan];
  const int count = count_pieces(scan, entries + scan.entries);
  if (scan.remembered || section.index * HUFFMAN_THREADS >= count) return;
  build_walk_tables(tables, scan.header, files + scan.file);

  const u32 thread = threadIdx.x, first = section.index * HUFFMAN_THREADS;
  const u32 stream_bits = entries[scan.entries + 1].bit;
  const u32 guess = (first + thread) * PIECE_BITS + (thread ? max(PIECE_BITS - GUESS_BITS, 0) : 0);
  starts[thread] = {min(guess, stream_bits), 0};
  for (bool moved = first + thread < count;;) {
    u32 walks;
    const u32 place = sum_before(moved, warp_sums, walks);
    if (!walks) break;
    if (moved) chosen[place] = thread;
    __syncthreads();
    if (thread / WARP * WARP < walks) {
      const u32 piece = chosen[min(thread, walks - 1)];
      const Boundary start = starts[piece];
      const Piece walked =
          walk(tables, scan, streams, stream_bits, first + piece, start.bit, start.phase, thread < walks);
      if (thread < walks)
        pieces[blockIdx.x * HUFFMAN_THREADS + piece] = walked, ends[piece] = {walked.end, walked.end_phase};
    }
    __syncthreads();
    moved = thread > 0 && first + thread < count &&
            (starts[thread].bit != ends[thread - 1].bit || starts[thread].phase != ends[thread - 1].phase);
    if (moved) starts[thread] = ends[thread - 1];
  }
}
