// One step of RGBA, I;16 or F images, as MODE says: padding, a warp, or a resize along one axis.
//
// In:      `steps`, one for each of `count` images, each of its own kind; `taps`, the host's weights; `memory`, which
//          holds the views that they read.
// Out:     `memory`, at each step's target, which no step of this launch reads.
// Threads: grids y and z number the image, and a thread makes one pixel; grid x is as many as the largest result needs.
// Bound:   by float64, and padding by memory.

#include "common.cuh"

// These build on each other, in this order.
// clang-format off
#include "plane.cuh"
#include "padding.cuh"
#include "sample.cuh"
#include "pixel.cuh"
// clang-format on

struct Values {
  Single of[CHANNELS];
};

// A position outside the view gives the pixel at its edge.
__device__ __forceinline__ Values values_at(const Element* memory, const Step& step, int y, int x) {
  const Element pixel = pixel_at(memory, step, min(max(y, 0), step.extent[0] - 1), min(max(x, 0), step.extent[1] - 1));
  Values values;
#pragma unroll
  for (int channel = 0; channel < CHANNELS; channel++) {
    const bool multiplies = MODE == RGBA && channel < 3 && step.multiplies;
    values.of[channel] = multiplies ? Single{(float)((u32)(byte_of(pixel, channel) * byte_of(pixel, 3) + 127) / 255)}
                                    : value_of(pixel, channel);
  }
  return values;
}

// A value's bits, at its channel's place in a pixel.
__device__ __forceinline__ u32 stored(double value, int channel) {
  if (MODE == FLOATS) return bits_of(single(value).value);
  return (u32)min(max((int)(value + 0.5), 0), MODE == RGBA ? 255 : 65535) << 8 * channel;
}

__device__ __forceinline__ u32 divided(u32 pixel) {
  const u32 alpha = pixel >> 24;
  if (alpha == 0) return pixel;
  u32 result = alpha << 24;
#pragma unroll
  for (int channel = 0; channel < 3; channel++)
    result |= min(255 * byte_of(pixel, channel) / alpha, 255u) << 8 * channel;
  return result;
}

__device__ __forceinline__ u32 fill_of(const Step& step) {
  u32 pixel = 0;
#pragma unroll
  for (int channel = 0; channel < CHANNELS; channel++) pixel |= stored(step.fill[channel], channel);
  return pixel;
}

__device__ __forceinline__ u32 pad(const Element* memory, const Step& step, int y, int x) {
  y = padded(y + (int)step.map[5], step.extent[0], step.kind);
  x = padded(x + (int)step.map[2], step.extent[1], step.kind);
  return y >= 0 && y < step.extent[0] && x >= 0 && x < step.extent[1] ? pixel_at(memory, step, y, x) : fill_of(step);
}

__device__ __forceinline__ u32 resize(const Element* memory, const Step& step, const double* taps, int y, int x) {
  const bool across = step.kind == ACROSS;
  taps += step.taps + (i64)(across ? x : y) * step.taps_stride;
  const int first = taps[0], count = taps[1];
  double sums[CHANNELS] = {};
  for (int tap = 0; tap < count; tap++) {
    const Values values = values_at(memory, step, across ? y : first + tap, across ? first + tap : x);
#pragma unroll
    for (int channel = 0; channel < CHANNELS; channel++) sums[channel] += values.of[channel] * taps[2 + tap];
  }
  u32 pixel = 0;
#pragma unroll
  for (int channel = 0; channel < CHANNELS; channel++) pixel |= stored(sums[channel], channel);
  return pixel;
}

// Along a row, Pillow takes the differences in float32.
__device__ __forceinline__ void along_row(double (&results)[CHANNELS], const Element* memory, const Step& step, int y,
                                          int x, double part) {
  const Values second = values_at(memory, step, y, x), third = values_at(memory, step, y, x + 1);
  if (step.filter == BILINEAR) {
#pragma unroll
    for (int i = 0; i < CHANNELS; i++) results[i] = second.of[i] + (third.of[i] - second.of[i]) * part;
    return;
  }
  const Values first = values_at(memory, step, y, x - 1), fourth = values_at(memory, step, y, x + 2);
#pragma unroll
  for (int i = 0; i < CHANNELS; i++) results[i] = cubic(first.of[i], second.of[i], third.of[i], fourth.of[i], part);
}

__device__ __forceinline__ Spot spot_of(const Step& step, int y, int x) {
  const double* map = step.map;
  if (step.kind == AFFINE)
    return affine(map, step.filter, step.filter == NEAREST && in_fixed_point(map, step.size[0], step.size[1]), y, x);
  return perspective(map, y, x);
}

__device__ __forceinline__ u32 warp(const Element* memory, const Step& step, const Spot spot) {
  if (!(spot.x >= 0 && spot.x < step.extent[1] && spot.y >= 0 && spot.y < step.extent[0])) return fill_of(step);
  if (step.filter == NEAREST) return pixel_at(memory, step, spot.y, spot.x);
  const int left = rounded_down(spot.x - 0.5), top = rounded_down(spot.y - 0.5);
  const double across = spot.x - 0.5 - left, down = spot.y - 0.5 - top;
  double above[CHANNELS] = {}, upper[CHANNELS], lower[CHANNELS], below[CHANNELS] = {};
  along_row(upper, memory, step, top, left, across);
  along_row(lower, memory, step, top + 1, left, across);
  if (step.filter != BILINEAR) {
    along_row(above, memory, step, top - 1, left, across);
    along_row(below, memory, step, top + 2, left, across);
  }
  u32 pixel = 0;
#pragma unroll
  for (int i = 0; i < CHANNELS; i++) {
    const double value = step.filter == BILINEAR ? upper[i] + (lower[i] - upper[i]) * down
                                                 : cubic(above[i], upper[i], lower[i], below[i], down);
    // Pillow cuts off a byte's fraction. I;16 gets the result of F, rounded.
    pixel |= stored(MODE == RGBA ? (double)(int)value : (double)single(value), i);
  }
  return pixel;
}

extern "C" __global__ void __launch_bounds__(COPY_THREADS)
    pixel_step(const Step* __restrict__ steps, int count, const double* __restrict__ taps, Element* memory) {
  const int image = blockIdx.z * gridDim.y + blockIdx.y, index = blockIdx.x * COPY_THREADS + threadIdx.x;
  if (image >= count) return;
  const Step& step = steps[image];
  if (index >= step.size[0] * step.size[1]) return;
  const int y = index / step.size[1], x = index % step.size[1];
  const u32 pixel = step.kind >= ACROSS   ? resize(memory, step, taps, y, x)
                    : step.kind >= AFFINE ? warp(memory, step, spot_of(step, y, x))
                                          : pad(memory, step, y, x);
  memory[step.target + index] = MODE == RGBA && step.divides ? divided(pixel) : pixel;
}
