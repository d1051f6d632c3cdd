// A Warp pass: an affine or perspective map, or padding, as KIND says. Each image has its own map and its own new size.
//
// In:      `warps`, one for each image; `sources` and `frames`, which give each its size and offset before and after;
//          `images`, uint8 CHW.
// Out:     `results`, likewise.
// Threads: grid y is the image. A block makes one square tile, whose source is compact enough for the cache; grid x
//          is as many as the largest result has.
// Bound:   by float64, and padding by memory.

#include "common.cuh"

// These build on each other, in this order.
// clang-format off
#include "plane.cuh"
#include "padding.cuh"
#include "sample.cuh"
// clang-format on

extern "C" __global__ void __launch_bounds__(EFFECT_THREADS, 2)
    warp(const Warp* __restrict__ warps, const Frame* __restrict__ sources, const Frame* __restrict__ frames,
         const u8* __restrict__ images, u8* __restrict__ results) {
  const Warp& own = warps[blockIdx.y];
  const Frame &source = sources[blockIdx.y], &frame = frames[blockIdx.y];
  const Plane red = {images + source.output, source.axes[0].output_length, source.axes[1].output_length};
  const int height = frame.axes[0].output_length, width = frame.axes[1].output_length;
  const int tiles_across = (width + EFFECT_TILE - 1) / EFFECT_TILE;
  const int top = blockIdx.x / tiles_across * EFFECT_TILE, left = blockIdx.x % tiles_across * EFFECT_TILE;
  if (top >= height) return;
  results += frame.output;

  const bool fixed_point = KIND == AFFINE && own.filter == NEAREST && in_fixed_point(own.map, height, width);
  const int x = left + threadIdx.x % EFFECT_TILE, bottom = x < width ? min(top + EFFECT_TILE, height) : 0;
  for (int y = top + threadIdx.x / EFFECT_TILE; y < bottom; y += EFFECT_THREADS / EFFECT_TILE) {
    int pixel[3] = {own.fill[0], own.fill[1], own.fill[2]};
    if (KIND == AFFINE || KIND == PERSPECTIVE) {
      const Spot spot = KIND == AFFINE ? affine(own.map, own.filter, fixed_point, y, x) : perspective(own.map, y, x);
      sample(pixel, red, spot, own.filter);
    } else {
      const int row = padded(y + (int)own.map[5], red.height, KIND),
                column = padded(x + (int)own.map[2], red.width, KIND);
      const bool inside = row >= 0 && row < red.height && column >= 0 && column < red.width;
#pragma unroll
      for (int channel = 0; channel < 3; channel++) {
        if (inside) pixel[channel] = red.at(channel * red.height + row, column);
      }
    }
#pragma unroll
    for (int channel = 0; channel < 3; channel++) results[(channel * height + y) * width + x] = pixel[channel];
  }
}
