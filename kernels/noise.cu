// Makes synthetic images, uniform in [-1, 1). A pixel's three values are 21 bits each of one SplitMix64 hash.
//
// In:      `keys`, one for each of `count` images of `pixels` pixels.
// Out:     `output`, in LAYOUT.
// Threads: a thread for each pixel of the batch.
// Bound:   by memory.

#include "common.cuh"
#include "places.cuh"
#include "random.cuh"

extern "C" __global__ void __launch_bounds__(COPY_THREADS)
    noise(const u64* __restrict__ keys, int count, int pixels, float* __restrict__ output) {
  Place place = {0, 0, count, pixels};
  if (!place.find()) return;
  const u64 bits = hash(keys[place.image], place.pixel);
#pragma unroll
  for (int channel = 0; channel < 3; channel++) {
    const int level = bits >> 21 * channel & 0x1FFFFF;
    output[place.address(channel)] = (level - 0x100000) * (1.0f / 0x100000);
  }
}
