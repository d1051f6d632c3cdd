// The last step of RGBA, I;16 or F images, as MODE says: normalize, cast, and lay out on a canvas of zeros.
//
// In:      `results`, each image's view of `memory`; `canvases`, one for the batch.
// Out:     `output`, as the canvas's strides and type say.
// Threads: a thread for each pixel of the batch's canvas, numbered so that neighbours store side by side.
// Bound:   by memory. In HWCN the loads are scattered, and rely on the L2 cache.

#include "common.cuh"
#include "pixel.cuh"

// To the nearest, ties to even.
__device__ __forceinline__ u16 narrowed(float value, int type) {
  const u32 bits = bits_of(value), size = bits & 0x7FFFFFFF;
  if (type == BFLOAT16) return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  if (bits == NOT_A_NUMBER) return 0x7E00;
  const u32 normal = min((size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13, 0x7C00u);
  const u32 subnormal = __float_as_uint((value < 0 ? -value : value) + 0.5f) - 0x3F000000;
  return (size >= 0x38800000 ? normal : subnormal) | (bits >> 16 & 0x8000);
}

extern "C" __global__ void __launch_bounds__(COPY_THREADS)
    pixel_store(const Step* __restrict__ results, const Canvas* __restrict__ canvases,
                const Element* __restrict__ memory, u8* __restrict__ output) {
  const Canvas& canvas = *canvases;
  const i64 index = (i64)blockIdx.x * COPY_THREADS + threadIdx.x, pixels = canvas.height * canvas.width;
  if (index >= canvas.count * pixels) return;
  const bool interleaved = canvas.image_stride == 1;
  const int image = interleaved ? index % canvas.count : index / pixels;
  const int place = interleaved ? index / canvas.count : index % pixels;
  const int y = place / canvas.width, x = place % canvas.width;
  const Step& view = results[image];
  const bool shown = y < view.extent[0] && x < view.extent[1];
  const Element pixel = shown ? pixel_at(memory, view, y, x) : 0;

#pragma unroll
  for (int channel = 0; channel < CHANNELS; channel++) {
    const i64 at = image * canvas.image_stride + place * canvas.pixel_stride + channel * canvas.channel_stride;
    if (canvas.type == UNCHANGED) {
      if (MODE == RGBA) output[at] = byte_of(pixel, channel);
      if (MODE != RGBA) ((Element*)output)[at] = pixel;
      continue;
    }
    const Single scale = {canvas.scale}, mean = {canvas.mean[channel]}, deviation = {canvas.std[channel]};
    const float value = shown ? ((value_of(pixel, channel) / scale - mean) / deviation).value : 0;
    if (canvas.type == FLOAT32) ((u32*)output)[at] = bits_of(value);
    if (canvas.type != FLOAT32) ((u16*)output)[at] = narrowed(value, canvas.type);
  }
}
