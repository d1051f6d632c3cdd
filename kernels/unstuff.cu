// Turns each JPEG scan into a plain bit stream, and its restart markers into entry points.
//
// In:      the files as read, and `marker_counts`.
// Out:     `streams`, big-endian words without stuffed zeros, fill bytes or markers, followed by zeros;
//          `entries`, one for each restart interval and one for the end; `entry_counts`.
// Threads: a block for each section, with 16 bytes a thread at a time.
// Bound:   by the barriers of each step's prefix sum. Bytes are compacted in shared memory, so that global
//          loads and stores are 16 bytes wide.

#include "scan_bytes.cuh"

__device__ __forceinline__ Entry interval_start(const Region& region, int interval, u32 byte) {
  const int block = min(interval * region.interval_blocks, region.image_mcus * region.mcu_blocks);
  return {8 * byte, block, {0, 0, 0}, 0};
}

// Where a byte of the stream lies, if words are to be read as big-endian.
__device__ __forceinline__ u32 swapped(u32 byte) { return byte ^ 3; }

__device__ __forceinline__ uint4 swapped(const uint4 bytes) {
  return {__byte_perm(bytes.x, 0, 0x0123), __byte_perm(bytes.y, 0, 0x0123), __byte_perm(bytes.z, 0, 0x0123),
          __byte_perm(bytes.w, 0, 0x0123)};
}

extern "C" __global__ void __launch_bounds__(UNSTUFF_THREADS)
    unstuff(const Section* __restrict__ sections, const Scan* __restrict__ scans, const u8* __restrict__ files,
            const MarkerCounts* __restrict__ marker_counts, uint4* streams, Entry* __restrict__ entries,
            int* entry_counts) {
  // One step's data, from the start of the vector that the step before it left unfinished.
  __shared__ uint4 packed[UNSTUFF_THREADS + 2];
  __shared__ u32 warp_sums[UNSTUFF_THREADS / WARP];

  const Section section = sections[blockIdx.x];
  const Scan& scan = scans[section.scan];
  u32 written = 0;
  int restarts = 0;
  for (int earlier = blockIdx.x - section.index; earlier < blockIdx.x; earlier++) {
    if (marker_counts[earlier].last) return;
    written += marker_counts[earlier].data, restarts += marker_counts[earlier].restarts;
  }

  const u8* file = files + scan.file;
  uint4* stream = streams + scan.stream / VECTOR;
  entries += scan.entries;
  const int thread = threadIdx.x, end = marker_counts[blockIdx.x].end, intervals = scan.region.intervals;
  // The vectors at both ends are shared with the neighbouring sections, and go byte by byte.
  const u32 first_byte = written, first_vector = (written + VECTOR - 1) / VECTOR;
  u8 unfinished = 0;  // this thread's byte of that vector
  for (int base = section_start(scan, section.index); base < end; base += VECTOR * UNSTUFF_THREADS) {
    const int position = base + VECTOR * thread;
    const ScanBytes bytes = read_scan_bytes(file, position, scan.header.scan_start, end);
    // Both counts fit 16 bits, so one sum serves both.
    u32 totals;
    const u32 before = sum_before(__popc(bytes.data) | __popc(bytes.restart) << 16, warp_sums, totals);
    const u32 target = written + (before & 0xffff);
    int interval = restarts + (before >> 16);
    for (u32 left = bytes.restart; left && ++interval <= intervals; left &= left - 1) {
      const int i = __ffs(left) - 1;
      entries[interval] = interval_start(scan.region, interval, target + __popc(bytes.data & first_bytes(i)));
      // Markers count modulo 8. After one that is out of turn, no block's place is known.
      if ((file[position + i] & 7) != ((interval - 1) & 7)) atomicMin(&entry_counts[section.scan], interval);
    }
    if (thread < written % VECTOR) ((u8*)packed)[thread] = unfinished;
    u8* next = (u8*)packed + written % VECTOR + (before & 0xffff);
#pragma unroll
    for (int i = 0; i < VECTOR; i++) {
      if (bytes.data >> i & 1) *next++ = bytes.words[i / 4] >> i % 4 * 8;
    }
    const u32 vector = written / VECTOR;
    written += totals & 0xffff, restarts += totals >> 16;
    const u32 finished = written / VECTOR - vector;
    __syncthreads();
    if (thread < finished && vector + thread >= first_vector) stream[vector + thread] = swapped(packed[thread]);
    if (thread < VECTOR) {
      const u32 head = vector * VECTOR + thread;
      if (finished && vector < first_vector && head >= first_byte) ((u8*)stream)[swapped(head)] = ((u8*)packed)[thread];
      unfinished = ((u8*)packed)[finished * VECTOR + thread];
    }
  }
  const u32 tail = written / VECTOR * VECTOR + thread;
  if (tail >= first_byte && tail < written) ((u8*)stream)[swapped(tail)] = unfinished;

  if (section.index == 0 && thread == 0) entries[0] = interval_start(scan.region, 0, 0);
  if (!marker_counts[blockIdx.x].last) return;
  // A damaged block reads on into these zeros before anyone notices.
  for (int i = thread; i < STREAM_PADDING; i += UNSTUFF_THREADS) ((u8*)stream)[swapped(written + i)] = 0;
  if (thread == 0 && restarts < intervals) {
    entries[restarts + 1] = interval_start(scan.region, restarts + 1, written);
    atomicMin(&entry_counts[section.scan], restarts + 1);
  }
}
