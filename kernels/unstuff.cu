// Turns each JPEG scan into a plain bit stream, and its restart markers into entry points.
//
// In:      the files as read.
// Out:     `streams`, big-endian words without stuffed zeros, fill bytes or markers, followed by zeros;
//          `entries`, one for each restart interval and one for the end; `entry_counts`.
// Threads: a block for each image, walking the scan with 16 bytes a thread.
// Bound:   by the barriers of each step's prefix sum. Bytes are compacted in shared memory, so that global
//          loads and stores are all 16 bytes wide.

#include "common.cuh"

constexpr int PIECE = 16;
constexpr int RING_BYTES = 2 * PIECE * UNSTUFF_THREADS;
constexpr int NOWHERE = 0x7fffffff;

// Bit i of each mask describes byte i of a piece.
struct Roles {
  u32 data, restart, end;
};

__device__ __forceinline__ Roles classify(const u32 (&words)[4], int previous, int next) {
  Roles roles = {0, 0, 0};
#pragma unroll
  for (int i = 0; i < PIECE; i++) {
    const int byte = byte_of(words[i / 4], i % 4);
    const int following = i + 1 < PIECE ? byte_of(words[(i + 1) / 4 % 4], (i + 1) % 4) : next;
    if (byte == 0xff ? following == 0 : previous != 0xff) {
      roles.data |= 1u << i;
    } else if ((byte & 0xf8) == 0xd0) {
      roles.restart |= 1u << i;
    } else if (byte != 0 && byte != 0xff) {
      roles.end |= 1u << i;
    }
    previous = byte;
  }
  return roles;
}

// The bits below `count`, which may be any number.
__device__ __forceinline__ u32 first_bytes(int count) { return (1u << min(max(count, 0), PIECE)) - 1; }

__device__ __forceinline__ Entry interval_start(const Region& region, int interval, u32 byte) {
  const int block = min(interval * region.interval_blocks, region.image_mcus * region.mcu_blocks);
  return {8 * byte, block, {0, 0, 0}, 0};
}

extern "C" __global__ void __launch_bounds__(UNSTUFF_THREADS)
    unstuff(const Scan* __restrict__ scans, const u8* __restrict__ files, uint4* __restrict__ streams,
            Entry* __restrict__ entries, int* __restrict__ entry_counts) {
  __shared__ uint4 ring[RING_BYTES / PIECE];
  __shared__ u32 warp_sums[UNSTUFF_THREADS / WARP];
  __shared__ int first_end, trusted_intervals;

  const Scan& scan = scans[blockIdx.x];
  const u8* file = files + scan.file;
  uint4* stream = streams + scan.stream / PIECE;
  entries += scan.entries;
  u8* ring_bytes = (u8*)ring;
  const int thread = threadIdx.x, start = scan.header.scan_start, intervals = scan.region.intervals;
  int end = scan.header.scan_end;
  if (thread == 0) {
    first_end = NOWHERE;
    trusted_intervals = intervals;
    entries[0] = interval_start(scan.region, 0, 0);
  }
  __syncthreads();

  u32 written = 0, flushed_pieces = 0;
  int restarts = 0;
  for (int base = start / PIECE * PIECE; base < end; base += PIECE * UNSTUFF_THREADS) {
    const int position = base + PIECE * thread;
    u32 words[4] = {0, 0, 0, 0};
    Roles roles = {0, 0, 0};
    if (position < end) {
      const uint4 piece = *(const uint4*)(file + position);
      words[0] = piece.x, words[1] = piece.y, words[2] = piece.z, words[3] = piece.w;
      roles = classify(words, file[position - 1], file[position + PIECE]);
    }
    u32 inside = first_bytes(end - position) & ~first_bytes(start - position);
    if (__syncthreads_or(roles.end & inside)) {
      if (roles.end & inside) atomicMin(&first_end, position + __ffs(roles.end & inside) - 1);
      __syncthreads();
      end = first_end;
      inside &= first_bytes(end - position);
    }
    roles.data &= inside;
    roles.restart &= inside;

    // Both counts fit 16 bits, so one sum serves both.
    u32 totals;
    const u32 before = sum_before(__popc(roles.data) | __popc(roles.restart) << 16, warp_sums, totals);
    u32 target = written + (before & 0xffff);
#pragma unroll
    for (int i = 0; i < PIECE; i++) {
      if (roles.data >> i & 1) ring_bytes[(target++ ^ 3) % RING_BYTES] = byte_of(words[i / 4], i % 4);
    }
    int interval = restarts + (before >> 16);
    for (u32 left = roles.restart; left && ++interval <= intervals; left &= left - 1) {
      const int i = __ffs(left) - 1;
      const u32 byte = written + (before & 0xffff) + __popc(roles.data & first_bytes(i));
      entries[interval] = interval_start(scan.region, interval, byte);
      // Markers count modulo 8. After one that is out of turn, no block's place is known.
      if ((file[position + i] & 7) != ((interval - 1) & 7)) atomicMin(&trusted_intervals, interval);
    }
    written += totals & 0xffff;
    restarts += totals >> 16;
    __syncthreads();
    const u32 piece = flushed_pieces + thread;
    flushed_pieces = written / PIECE;
    if (piece < flushed_pieces) stream[piece] = ring[piece % (RING_BYTES / PIECE)];
  }

  // A damaged block reads on into these zeros before anyone notices.
  __syncthreads();
  const u32 padded = flushed_pieces * PIECE + STREAM_PADDING;
  for (u32 byte = written + thread; byte < padded; byte += UNSTUFF_THREADS) ring_bytes[(byte ^ 3) % RING_BYTES] = 0;
  __syncthreads();
  if (thread < STREAM_PADDING / PIECE) {
    stream[flushed_pieces + thread] = ring[(flushed_pieces + thread) % (RING_BYTES / PIECE)];
  }
  if (thread == 0) {
    if (restarts < intervals) entries[restarts + 1] = interval_start(scan.region, restarts + 1, written);
    entry_counts[blockIdx.x] = min(restarts + 1, trusted_intervals);
  }
}
