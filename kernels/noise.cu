// Makes synthetic images, uniform in [-1, 1). A pixel's three values are 21 bits each of one SplitMix64 hash.
//
// In:      `keys`, one for each of `count` images of `pixels` pixels.
// Out:     `output`, in LAYOUT.
// Threads: a thread for each pixel of the batch, numbered so that neighbouring threads store side by side.
// Bound:   by memory.

#include "common.cuh"

typedef unsigned long long u64;

extern "C" __global__ void __launch_bounds__(COPY_THREADS)
    noise(const u64* __restrict__ keys, int count, int pixels, float* __restrict__ output) {
  const i64 index = (i64)blockIdx.x * COPY_THREADS + threadIdx.x;
  if (index >= (i64)count * pixels) return;
  const i64 image = LAYOUT == HWCN ? index % count : index / pixels;
  const i64 pixel = LAYOUT == HWCN ? index / count : index % pixels;
  u64 bits = keys[image] + (pixel + 1) * 0x9E3779B97F4A7C15ull;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
  bits ^= bits >> 31;
#pragma unroll
  for (int channel = 0; channel < 3; channel++) {
    const i64 place = LAYOUT == NHWC   ? 3 * index + channel
                      : LAYOUT == NCHW ? (3 * image + channel) * pixels + pixel
                                       : (3 * pixel + channel) * count + image;
    const int level = bits >> 21 * channel & 0x1FFFFF;
    output[place] = (level - 0x100000) * (1.0f / 0x100000);
  }
}
