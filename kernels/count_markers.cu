// Counts the data bytes and restart markers in each section of a scan, so that `unstuff` knows where each
// section's output starts. Scans are cut into sections so that a huge image spreads over the whole GPU.
//
// In:      the files as read.
// Out:     `marker_counts`, one for each section; a first value for `entry_counts`.
// Threads: a block for each section, with 16 bytes a thread at a time.
// Bound:   by the integer instructions that sort the bytes.

#include "scan_bytes.cuh"

extern "C" __global__ void __launch_bounds__(UNSTUFF_THREADS)
    count_markers(const Section* __restrict__ sections, const Scan* __restrict__ scans, const u8* __restrict__ files,
                  MarkerCounts* __restrict__ marker_counts, int* __restrict__ entry_counts) {
  __shared__ u32 warp_sums[UNSTUFF_THREADS / WARP];
  __shared__ int first_end;

  const Section section = sections[blockIdx.x];
  const Scan& scan = scans[section.scan];
  const int start = section_start(scan, section.index);
  int end = min(start + SECTION_BYTES, scan.header.scan_end);
  if (threadIdx.x == 0) first_end = scan.header.scan_end;
  __syncthreads();

  // Hardly any scan holds an end marker. If this section does, it is counted a second time, up to there.
  u32 data, restarts;
  bool ends_early;
  do {
    data = restarts = 0, ends_early = false;
    for (int position = start + VECTOR * threadIdx.x; position < end; position += VECTOR * UNSTUFF_THREADS) {
      const ScanBytes bytes = read_scan_bytes(files + scan.file, position, scan.header.scan_start, end);
      data += __popc(bytes.data), restarts += __popc(bytes.restart);
      if (bytes.end) atomicMin(&first_end, position + __ffs(bytes.end) - 1), ends_early = true;
    }
    ends_early = __syncthreads_or(ends_early);
    end = min(end, first_end);
  } while (ends_early);

  u32 all_data, all_restarts;
  sum_before(data, warp_sums, all_data);
  sum_before(restarts, warp_sums, all_restarts);
  if (threadIdx.x == 0) {
    marker_counts[blockIdx.x] = {all_data, (int)all_restarts, end, end == first_end};
    if (section.index == 0) entry_counts[section.scan] = scan.region.intervals;
  }
}
