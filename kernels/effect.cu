// An Effect pass, in which each image has its own. KINDS has a bit for each that may occur; the others are
// compiled out.
//
// In:      `effects`, one for each image; `frames`, of the pass that gave each its size and offset; `tables` from
//          `levels`; `images`, uint8 CHW.
// Out:     `results`, likewise. An image without an effect is copied.
// Threads: grid y is the image, so a block never diverges on the kind. A block makes one square tile; grid x is
//          as many as the largest image has.
// Bound:   by memory, except for warps and hue, which are bound by float64.

#include "common.cuh"

// These build on each other, in this order.
// clang-format off
#include "saturation_hue.cuh"
#include "plane.cuh"
#include "convolve.cuh"
#include "box_blur.cuh"
#include "sample.cuh"
// clang-format on

__device__ __forceinline__ bool is(const Effect& effect, int kind) { return KINDS >> kind & 1 && effect.kind == kind; }

// What follows the brightness of RECOLOUR, or a contrast.
__device__ __forceinline__ void recolour(int (&pixel)[3], const Effect& effect) {
  const int base = gray(pixel[0], pixel[1], pixel[2]);
#pragma unroll
  for (int channel = 0; channel < 3; channel++) pixel[channel] = blend(base, pixel[channel], effect.values[1]);
  if (effect.values[2] >= 0) turn_hue(pixel, effect.values[2]);
  const int packed = pixel[0] | pixel[1] << 8 | pixel[2] << 16;  // an index that varies would spill the array
#pragma unroll
  for (int channel = 0; channel < 3; channel++) pixel[channel] = packed >> 8 * (int)effect.values[3 + channel] & 255;
}

extern "C" __global__ void __launch_bounds__(EFFECT_THREADS, 2)
    effect(const Effect* __restrict__ effects, const Frame* __restrict__ frames, const u8* __restrict__ tables,
           const u8* __restrict__ images, u8* __restrict__ results) {
  const Effect& own = effects[blockIdx.y];
  const Frame& frame = frames[blockIdx.y];
  const int height = frame.axes[0].output_length, width = frame.axes[1].output_length;
  const int pixels = height * width, tiles_across = (width + EFFECT_TILE - 1) / EFFECT_TILE;
  const int top = blockIdx.x / tiles_across * EFFECT_TILE, left = blockIdx.x % tiles_across * EFFECT_TILE;
  if (top >= height) return;
  images += frame.output, results += frame.output;
  if (is(own, BLUR)) {
    __shared__ Columns columns;
    for (int channel = 0; channel < 3; channel++)
      blur_tile(columns, results + channel * pixels, {images + channel * pixels, height, width}, own, top, left);
    return;
  }
  if (is(own, BOX_BLUR)) {
    __shared__ Patches patches;
    for (int channel = 0; channel < 3; channel++)
      box_blur_tile(patches, results + channel * pixels, {images + channel * pixels, height, width}, own, top, left);
    return;
  }

  const bool fixed_point = is(own, AFFINE) && own.filter == NEAREST && in_fixed_point(own.values, height, width);
  const bool recolours =
      KINDS >> RECOLOUR & 1 && (own.kind == RECOLOUR || own.kind == CONTRAST) && own.values[3] != own.values[4];
  const int x = left + threadIdx.x % EFFECT_TILE, bottom = x < width ? min(top + EFFECT_TILE, height) : 0;
  for (int y = top + threadIdx.x / EFFECT_TILE; y < bottom; y += EFFECT_THREADS / EFFECT_TILE) {
    const int at = y * width + x;
    int pixel[3] = {images[at], images[pixels + at], images[2 * pixels + at]};
    const int base = gray(pixel[0], pixel[1], pixel[2]);
    const bool erased =
        is(own, ERASE) && y >= own.values[0] && x >= own.values[1] && y < own.values[2] && x < own.values[3];
    if (is(own, HUE)) turn_hue(pixel, own.values[0]);
#pragma unroll
    for (int channel = 0; channel < 3; channel++) {
      const Plane plane = {images + channel * pixels, height, width};
      int level = pixel[channel];
      if (own.kind != NONE && own.kind <= LAST_TABLE) level = tables[(3 * blockIdx.y + channel) * 256 + level];
      if (is(own, RECOLOUR)) level = blend(0, level, own.values[0]);
      if (is(own, SATURATION)) level = blend(base, level, own.values[0]);
      if (is(own, SHARPNESS)) level = sharpened(plane, y, x, own.values[0]);
      pixel[channel] = erased || is(own, AFFINE) ? own.fill[channel] : level;
    }
    if (recolours) recolour(pixel, own);
    if (is(own, AFFINE))
      sample(pixel, {images, height, width}, affine(own.values, own.filter, fixed_point, y, x), own.filter);
#pragma unroll
    for (int channel = 0; channel < 3; channel++) results[channel * pixels + at] = pixel[channel];
  }
}
