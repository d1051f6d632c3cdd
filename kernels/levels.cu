// For each image whose effect is a table of levels, makes that table, from the image's histograms where needed.
//
// In:      `effects`, one for each image; `frames`, which give each its size and offset; `images`, uint8 CHW.
// Out:     `tables`, 256 bytes for each image and channel.
// Threads: a block for each image, and a thread for each level.
// Bound:   by the shared atomics of the histograms. Only contrast, autocontrast and equalize read the image.

#include "common.cuh"
#include "saturation_hue.cuh"

__device__ __forceinline__ int stretched(const int* counts, int level) {
  int low = 0, high = 255;
  while (!counts[low]) low++;
  while (!counts[high]) high--;
  if (high == low) return level;
  const double scale = 255.0 / (high - low);
  return clamp_byte((int)(level * scale + -low * scale));
}

__device__ __forceinline__ int equalized(const int* counts, int level, int pixels) {
  int last = 255;
  while (!counts[last]) last--;
  const int step = (pixels - counts[last]) / 255;
  int below = step / 2;
  for (int other = 0; other < level; other++) below += counts[other];
  return step ? min(below / step, 255) : level;
}

__device__ __forceinline__ int mean(const int* counts, int pixels) {
  i64 total = 0;
  for (int level = 0; level < 256; level++) total += (i64)level * counts[level];
  return (2 * total + pixels) / (2 * (i64)pixels);
}

extern "C" __global__ void __launch_bounds__(256)
    levels(const Effect* __restrict__ effects, const Frame* __restrict__ frames, const u8* __restrict__ images,
           u8* __restrict__ tables) {
  __shared__ int counts[3][256];
  const Effect& effect = effects[blockIdx.x];
  const int kind = effect.kind, level = threadIdx.x;
  if (kind == NONE || kind > LAST_TABLE) return;

  const Frame& frame = frames[blockIdx.x];
  const int pixels = frame.axes[0].output_length * frame.axes[1].output_length;
  if (kind >= FIRST_STATISTIC) {
    for (int channel = 0; channel < 3; channel++) counts[channel][level] = 0;
    __syncthreads();
    const u8* image = images + frame.output;
#pragma unroll 4
    for (int i = threadIdx.x; i < pixels; i += 256) {
      const int red = image[i], green = image[pixels + i], blue = image[2 * pixels + i];
      atomicAdd(&counts[0][kind == CONTRAST ? gray(red, green, blue) : red], 1);
      if (kind != CONTRAST) atomicAdd(&counts[1][green], 1), atomicAdd(&counts[2][blue], 1);
    }
    __syncthreads();
  }

  const int base = kind == CONTRAST ? mean(counts[0], pixels) : 0;
  for (int channel = 0; channel < 3; channel++) {
    const double value = effect.values[kind == SHIFT ? channel : 0];
    tables[(3 * blockIdx.x + channel) * 256 + level] = kind == AUTOCONTRAST ? stretched(counts[channel], level)
                                                       : kind == EQUALIZE   ? equalized(counts[channel], level, pixels)
                                                       : kind == POSTERIZE  ? level & 0xFF00 >> (int)value
                                                       : kind == SOLARIZE   ? (level < value ? level : 255 - level)
                                                       : kind == SOLARIZE_ADD
                                                           ? (level < 128 ? min(level + (int)value, 255) : level)
                                                       : kind == SHIFT ? clamp_byte(level + (int)value)
                                                                       : blend(base, level, value);
  }
}
