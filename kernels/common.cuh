// Types and block-wide helpers. Bare NVRTC has no <stdint.h>.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

// Generated from the NumPy records and constants in backends/cuda/records.py.
#include "records.cuh"

[[maybe_unused]] constexpr int WARP = 32;
[[maybe_unused]] constexpr u32 ALL_LANES = 0xffffffffu;

__device__ __forceinline__ int clamp_byte(int value) { return min(max(value, 0), 255); }

__device__ __forceinline__ int byte_of(u32 word, int index) { return word >> 8 * index & 255; }

// The sum of `value` over the threads before this one; `total` gets the sum over all. Every thread of the
// block must call it. `warp_sums` is shared memory with a word for each warp.
__device__ __forceinline__ u32 sum_before(u32 value, u32* warp_sums, u32& total) {
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
  u32 running = value;
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const u32 earlier = __shfl_up_sync(ALL_LANES, running, distance);
    if (lane >= distance) running += earlier;
  }
  if (lane == WARP - 1) warp_sums[warp] = running;
  __syncthreads();
  u32 before = 0;
  total = 0;
  for (int other = 0; other < warps; other++) {
    if (other == warp) before = total;
    total += warp_sums[other];
  }
  __syncthreads();
  return before + running - value;
}
