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

// One instruction from Hopper on, which the compiler does not find by itself.
__device__ __forceinline__ int clamp_byte(int value) { return __vimin_s32_relu(value, 255); }

// One instruction, where a shift and a mask would take two.
__device__ __forceinline__ int byte_of(u32 word, int index) { return __byte_perm(word, 0, 0x4440 + index); }

// Keeps an address in registers. Left alone, the compiler rebuilds it from its parts at each use, in 64-bit steps.
// The result no longer shows that it is global memory, so use it with __ldg and __stwb.
template <class T>
__device__ __forceinline__ T* in_registers(T* address) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(address));
#endif
  return address;
}

// The sum of `value` over the lanes up to this one.
__device__ __forceinline__ u32 sum_along_warp(u32 value) {
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const u32 earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (threadIdx.x % WARP >= distance) value += earlier;
  }
  return value;
}

// The sum of `value` over the threads before this one; `total` gets the sum over all. Every thread of the
// block must call it. `warp_sums` is shared memory with a word for each warp.
template <int WARPS>
__device__ __forceinline__ u32 sum_before(u32 value, u32 (&warp_sums)[WARPS], u32& total) {
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const u32 running = sum_along_warp(value);
  if (lane == WARP - 1) warp_sums[warp] = running;
  __syncthreads();
  const u32 of_warp = lane < WARPS ? warp_sums[lane] : 0, through_warp = sum_along_warp(of_warp);
  total = __shfl_sync(ALL_LANES, through_warp, WARP - 1);
  const u32 before = __shfl_sync(ALL_LANES, through_warp - of_warp, warp);
  __syncthreads();
  return before + running - value;
}
