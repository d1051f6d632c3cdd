// Turns each JPEG scan into a plain bit stream, and its restart markers into entry points.
//
// In:      the files as read, and `surveys`.
// Out:     `streams`, big-endian words without stuffed zeros, fill bytes or markers, followed by zeros;
//          `entries`, one for each restart interval and one for the end; `entry_counts`.
// Threads: a block for each section, with 16 bytes a thread at a time.
// Bound:   by the barriers of each step's prefix sum. Bytes are compacted in shared memory, so that global
//          loads and stores are 16 bytes wide.

#include "scan_bytes.cuh"

constexpr int RING_VECTORS = 2 * UNSTUFF_THREADS;

__device__ __forceinline__ Entry interval_start(const Region& region, int interval, u32 byte) {
  const int block = min(interval * region.interval_blocks, region.image_mcus * region.mcu_blocks);
  return {8 * byte, block, {0, 0, 0}, 0};
}

// Where a byte of the stream lies, if words are to be read as big-endian.
__device__ __forceinline__ u32 swapped(u32 byte) { return byte ^ 3; }

__device__ __forceinline__ u8& ring_byte(uint4* ring, u32 byte) {
  return ((u8*)ring)[swapped(byte) % (RING_VECTORS * VECTOR)];
}

extern "C" __global__ void __launch_bounds__(UNSTUFF_THREADS)
    unstuff(const Section* __restrict__ sections, const Scan* __restrict__ scans, const u8* __restrict__ files,
            const Survey* __restrict__ surveys, uint4* streams, Entry* __restrict__ entries, int* entry_counts) {
  __shared__ uint4 ring[RING_VECTORS];
  __shared__ u32 warp_sums[UNSTUFF_THREADS / WARP];

  const Section section = sections[blockIdx.x];
  const Scan& scan = scans[section.scan];
  u32 written = 0;
  int restarts = 0;
  for (int earlier = blockIdx.x - section.index; earlier < blockIdx.x; earlier++) {
    if (surveys[earlier].last) return;
    written += surveys[earlier].data, restarts += surveys[earlier].restarts;
  }

  const u8* file = files + scan.file;
  uint4* stream = streams + scan.stream / VECTOR;
  entries += scan.entries;
  const int thread = threadIdx.x, end = surveys[blockIdx.x].end, intervals = scan.region.intervals;
  // The vectors at both ends are shared with the neighbouring sections, and go byte by byte.
  const u32 first_byte = written, first_vector = (written + VECTOR - 1) / VECTOR;
  u32 flushed = first_vector;
  for (int base = section_start(scan, section.index); base < end; base += VECTOR * UNSTUFF_THREADS) {
    const int position = base + VECTOR * thread;
    const ScanBytes bytes = read_scan_bytes(file, position, scan.header.scan_start, end);
    // Both counts fit 16 bits, so one sum serves both.
    u32 totals;
    const u32 before = sum_before(__popc(bytes.data) | __popc(bytes.restart) << 16, warp_sums, totals);
    u32 target = written + (before & 0xffff);
    int interval = restarts + (before >> 16);
    for (u32 left = bytes.restart; left && ++interval <= intervals; left &= left - 1) {
      const int i = __ffs(left) - 1;
      entries[interval] = interval_start(scan.region, interval, target + __popc(bytes.data & first_bytes(i)));
      // Markers count modulo 8. After one that is out of turn, no block's place is known.
      if ((file[position + i] & 7) != ((interval - 1) & 7)) atomicMin(&entry_counts[section.scan], interval);
    }
#pragma unroll
    for (int i = 0; i < VECTOR; i++) {
      if (bytes.data >> i & 1) ring_byte(ring, target++) = byte_of(bytes.words[i / 4], i % 4);
    }
    const u32 head = first_byte + thread;
    const bool head_pending = head >= written && head < first_vector * VECTOR;
    written += totals & 0xffff, restarts += totals >> 16;
    __syncthreads();
    if (head_pending && head < written) ((u8*)stream)[swapped(head)] = ring_byte(ring, head);
    if (flushed + thread < written / VECTOR) stream[flushed + thread] = ring[(flushed + thread) % RING_VECTORS];
    flushed = max(flushed, written / VECTOR);
  }
  const u32 tail = flushed * VECTOR + thread;
  if (tail < written) ((u8*)stream)[swapped(tail)] = ring_byte(ring, tail);

  if (section.index == 0 && thread == 0) entries[0] = interval_start(scan.region, 0, 0);
  if (!surveys[blockIdx.x].last) return;
  // A damaged block reads on into these zeros before anyone notices.
  for (int i = thread; i < STREAM_PADDING; i += UNSTUFF_THREADS) ((u8*)stream)[swapped(written + i)] = 0;
  if (thread == 0 && restarts < intervals) {
    entries[restarts + 1] = interval_start(scan.region, restarts + 1, written);
    atomicMin(&entry_counts[section.scan], restarts + 1);
  }
}
