// The last step of a pipeline that `resample` cannot finish: normalize, erase, mix, cast, lay out.
//
// In:      `images`, uint8 NCHW; `values`, the float32 of each channel and byte; `erasures`, `erasure_count` for each
//          image; `normals`, the table that their noise is drawn from; `mix`, one for the batch.
// Out:     `output`, in LAYOUT, as the bits of OUTPUT_TYPE. It gets the first CHANNELS channels: 1 for gray images.
// Threads: a thread for each pixel of the batch.
// Bound:   by memory. In HWCN the loads are scattered, and rely on the L2 cache.

#include "common.cuh"
#include "places.cuh"
#include "random.cuh"

template <class Box>
__device__ __forceinline__ bool holds(const Box& box, int y, int x) {
  return y >= box.top && y < box.bottom && x >= box.left && x < box.right;
}

// To the nearest, ties to even.
__device__ __forceinline__ u32 cast(float value) {
  const u32 bits = __float_as_uint(value), size = bits & 0x7FFFFFFF;
  if (OUTPUT_TYPE == FLOAT32) return bits;
  if (OUTPUT_TYPE == UINT8) return __float_as_uint(value + 0x1p23f) & 255;
  if (OUTPUT_TYPE == BFLOAT16) return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  const u32 normal = min((size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00u);
  const u32 subnormal = __float_as_uint(max(value, -value) + 0.5f) - 0x3F000000;
  return (size >= 0x38800000 ? normal : subnormal) | (bits >> 16 & 0x8000);
}

extern "C" __global__ void __launch_bounds__(COPY_THREADS)
    finish(const u8* __restrict__ images, int count, int height, int width, const float* __restrict__ values,
           const Erasure* __restrict__ erasures, int erasure_count, const float* __restrict__ normals,
           const Mix* __restrict__ mix, Element* __restrict__ output) {
  Place place = {0, 0, count, height * width};
  if (!place.find()) return;
  const int y = place.pixel / width, x = place.pixel % width;

  const auto read = [&](int image, float (&pixel)[3]) {
#pragma unroll
    for (int channel = 0; channel < 3; channel++)
      pixel[channel] = values[256 * channel + images[(i64)(3 * image + channel) * place.pixels + place.pixel]];
    for (int index = 0; index < erasure_count; index++) {
      const Erasure& box = erasures[index * count + image];
      if (!holds(box, y, x)) continue;
      const u64 bits = hash(box.key, place.pixel);
#pragma unroll
      for (int channel = 0; channel < 3; channel++)
        pixel[channel] =
            box.noisy ? normals[bits >> NORMAL_BITS * channel & ((1 << NORMAL_BITS) - 1)] : box.value[channel];
    }
  };

  const int partner = mix->pairing == FLIP ? count - 1 - place.image : (place.image + count - 1) % count;
  float pixel[3], other[3];
  read(holds(*mix, y, x) ? partner : place.image, pixel);
  if (mix->other != 0) {
    read(partner, other);
#pragma unroll
    for (int channel = 0; channel < 3; channel++)
      pixel[channel] = other[channel] * mix->other + pixel[channel] * mix->own;
  }
#pragma unroll
  for (int channel = 0; channel < CHANNELS; channel++) output[place.address(channel, CHANNELS)] = cast(pixel[channel]);
}
