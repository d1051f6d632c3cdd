// Makes a field of masks, through any chain of transforms. plan/lookup.py has the rule.
//
// In:      `segments`, `segment_count` for each image that was read, and their `tables`; `sources`, of which
//          `first_sources` has each plane's first; their `values`; the bits of the `fill`.
// Out:     `output`, `count` values in planes of `height` by `width`.
// Threads: a thread makes neighbouring values that fill a word, so that a warp writes whole cache lines.
// Bound:   by the instructions of the walk, and with perspective warps by float64.

#include "common.cuh"

// These build on each other, in this order.
// clang-format off
#include "plane.cuh"
#include "sample.cuh"
// clang-format on

constexpr int VALUES = sizeof(Element) < 4 ? 4 / sizeof(Element) : 1;

// One row of a map in 16.16 fixed point.
__device__ __forceinline__ int stepped(const i64* row, int y, int x) {
  return (x * row[0] + y * row[1] + row[2]) >> 16;
}

// From a position in the result to one in the mask. False for the fill.
__device__ __forceinline__ bool walk(const Segment* segments, int count, const int* tables, int& y, int& x) {
  for (int number = count - 1; number >= 0; number--) {
    const Segment& own = segments[number];
    y = tables[own.tables[0] + y], x = tables[own.tables[1] + x];
    if (y < 0 || x < 0) return false;
    if (own.kind == NO_MAP) continue;
    const int* size = segments[number - 1].size;
    if (own.kind == FIXED_MAP) {
      const int row = stepped(own.fixed + 3, y, x), column = stepped(own.fixed, y, x);
      if (row < 0 || row >= size[0] || column < 0 || column >= size[1]) return false;
      y = row, x = column;
      continue;
    }
    const Spot spot = own.kind == AFFINE_MAP ? affine(own.map, NEAREST, false, y, x) : perspective(own.map, y, x);
    if (!(spot.y >= 0 && spot.y < size[0] && spot.x >= 0 && spot.x < size[1])) return false;
    y = spot.y, x = spot.x;
  }
  return true;
}

// Without the second bound, the compiler spills registers to fit more blocks.
extern "C" __global__ void __launch_bounds__(COPY_THREADS, 4)
    lookup(const Segment* __restrict__ segments, int segment_count, const int* __restrict__ tables,
           const MaskSource* __restrict__ sources, const i64* __restrict__ first_sources,
           const Element* __restrict__ values, u64 fill, int height, int width, i64 count,
           Element* __restrict__ output) {
  const i64 first = ((i64)blockIdx.x * COPY_THREADS + threadIdx.x) * VALUES;
  if (first >= count) return;
  i64 plane = first / (height * width);
  const int pixel = first - plane * (height * width), made = count - first < VALUES ? count - first : VALUES;
  int row = pixel / width, column = pixel % width;
  u32 word = 0;
#pragma unroll 1
  for (int index = 0; index < made; index++) {
    Element value = fill;
    for (i64 number = first_sources[plane]; number < first_sources[plane + 1]; number++) {
      const MaskSource& source = sources[number];
      int y = row, x = column;
      if (!walk(segments + source.image * segment_count, segment_count, tables, y, x)) continue;
      y -= source.corner[0], x -= source.corner[1];
      if (y >= 0 && y < source.size[0] && x >= 0 && x < source.size[1])
        value = values[source.at + y * source.steps[0] + x * source.steps[1]];
    }
    if (VALUES == 1 || made < VALUES) output[first + index] = value;
    word |= (u32)value << 32 / VALUES * index;
    if (++column == width) column = 0, row++;
    if (row == height) row = 0, plane++;
  }
  if (VALUES > 1 && made == VALUES) *reinterpret_cast<u32*>(output + first) = word;
}
