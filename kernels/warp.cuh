// Affine warps, step for step in Pillow's float64.

__device__ __forceinline__ i64 rounded_down(double value) { return (i64)value - (value < (i64)value); }

__device__ __forceinline__ i64 fixed(double value) { return rounded_down(value * 65536.0 + 0.5); }

__device__ __forceinline__ double cubic(double first, double second, double third, double fourth, double part) {
  const double square = 2 * (first - second) + third - fourth, cube = -first + second - third + fourth;
  return second + part * (-first + third + part * (square + part * cube));
}

__device__ __forceinline__ int clamped(const Plane& plane, int y, int x) {
  return plane.at(min(max(y, 0), plane.height - 1), min(max(x, 0), plane.width - 1));
}

__device__ __forceinline__ double cubic_row(const Plane& plane, int y, int x, double part) {
  return cubic(clamped(plane, y, x - 1), clamped(plane, y, x), clamped(plane, y, x + 1), clamped(plane, y, x + 2),
               part);
}

__device__ __forceinline__ double linear_row(const Plane& plane, int y, int x, double part) {
  return clamped(plane, y, x) + (clamped(plane, y, x + 1) - clamped(plane, y, x)) * part;
}

// Where `count` additions of `step` lead, rounded down. Their rounding can matter only close to a whole number.
__device__ __forceinline__ i64 summed(double start, double step, int count) {
  const double product = start + step * count,
               drift = (count + 2) * (max(start, -start) + max(product, -product)) * 0x1p-52;
  if (rounded_down(product - drift) == rounded_down(product + drift)) return rounded_down(product);
  // Sums of whole numbers are exact, as in a move by half a pixel.
  if (start == rounded_down(start) && step == rounded_down(step)) return rounded_down(product);
  for (int i = 0; i < count; i++) start += step;
  return rounded_down(start);
}

// Pillow steps through the source in 16.16 fixed point, or if the map keeps the axes, by sums in float64.
__device__ __forceinline__ int nearest(const Plane& plane, const double* map, int y, int x, int fill) {
  const double left = map[2] + map[0] * 0.5 + map[1] * 0.5, top = map[5] + map[3] * 0.5 + map[4] * 0.5;
  const bool scaling = map[1] == 0 && map[3] == 0;
  const i64 from_x = scaling ? summed(left, map[0], x) : (fixed(left) + y * fixed(map[1]) + x * fixed(map[0])) >> 16;
  const i64 from_y = scaling ? summed(top, map[4], y) : (fixed(top) + y * fixed(map[4]) + x * fixed(map[3])) >> 16;
  return from_x >= 0 && from_x < plane.width && from_y >= 0 && from_y < plane.height ? plane.at(from_y, from_x) : fill;
}

__device__ __forceinline__ int warped(const Plane& plane, const Effect& effect, int y, int x, int fill) {
  const double* map = effect.values;
  if (effect.filter == NEAREST) return nearest(plane, map, y, x, fill);
  const double from_x = map[0] * (x + 0.5) + map[1] * (y + 0.5) + map[2];
  const double from_y = map[3] * (x + 0.5) + map[4] * (y + 0.5) + map[5];
  if (from_x < 0 || from_x >= plane.width || from_y < 0 || from_y >= plane.height) return fill;
  const int left = rounded_down(from_x - 0.5), top = rounded_down(from_y - 0.5);
  const double across = from_x - 0.5 - left, down = from_y - 0.5 - top;
  if (effect.filter == BILINEAR) {
    const double upper = linear_row(plane, top, left, across);
    return upper + (linear_row(plane, top + 1, left, across) - upper) * down;
  }
  return clamp_byte(cubic(cubic_row(plane, top - 1, left, across), cubic_row(plane, top, left, across),
                          cubic_row(plane, top + 1, left, across), cubic_row(plane, top + 2, left, across), down));
}
