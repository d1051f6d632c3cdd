// A pixel of MODE. An Element holds its bits, and float32 holds each of its values exactly.

#include "single.cuh"

[[maybe_unused]] constexpr int CHANNELS = MODE == RGBA ? 4 : 1;
// Processors differ in the bits of a NaN that they compute, so all become this one.
[[maybe_unused]] constexpr u32 NOT_A_NUMBER = 0x7FC00000;

__device__ __forceinline__ Single value_of(Element pixel, int channel) {
  if (MODE != FLOATS) return {(float)(MODE == RGBA ? byte_of(pixel, channel) : pixel)};
  Single value;
  const u32 bits = pixel;
  memcpy(&value, &bits, sizeof value);
  return value;
}

__device__ __forceinline__ u32 bits_of(float value) { return value == value ? __float_as_uint(value) : NOT_A_NUMBER; }

// Of the view that a step reads.
__device__ __forceinline__ Element pixel_at(const Element* memory, const Step& step, int y, int x) {
  return memory[step.start + (y * step.strides[0] + x * step.strides[1])];
}
