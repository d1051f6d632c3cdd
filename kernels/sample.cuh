// Finds a warped image's pixel in its source, step for step in Pillow's float64.

__device__ __forceinline__ i64 rounded_down(double value) { return (i64)value - (value < (i64)value); }

__device__ __forceinline__ i64 fixed(double value) { return rounded_down(value * 65536.0 + 0.5); }

// Along a row the levels are integers, whose sums need no float64.
template <class Level>
__device__ __forceinline__ double cubic(Level first, Level second, Level third, Level fourth, double part) {
  const Level fall = first - second, square = fall + fall + third - fourth, cube = second - first - third + fourth;
  return second + part * (third - first + part * (square + part * cube));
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

__device__ __forceinline__ double magnitude(double value) { return max(value, -value); }

// A step that is not taken may be out of any range.
__device__ __forceinline__ bool whole(double step, int count) { return count == 0 || step == rounded_down(step); }

// A position in the source.
struct Spot {
  double y, x;
};

// Where y additions of `down` and then x of `across` lead. Their rounding can matter only close to a whole number.
__device__ __forceinline__ double summed(double start, double across, double down, int y, int x) {
  const double product = start + down * y + across * x;
  const double drift = (x + y + 4) * (magnitude(start) + magnitude(down * y) + magnitude(across * x)) * 0x1p-52;
  if (drift < 0.25) {  // which also keeps these conversions in range
    if (rounded_down(product - drift) == rounded_down(product + drift)) return product;
    // Sums of whole numbers are exact, as in a move by half a pixel.
    if (whole(start, 1) && whole(across, x) && whole(down, y)) return product;
  }
  for (int i = 0; down != 0 && i < y; i++) start += down;
  for (int i = 0; across != 0 && i < x; i++) start += across;
  return start;
}

// Pillow steps through the source in 16.16 fixed point, unless the map keeps the axes or leads out of that range.
__device__ __forceinline__ bool in_fixed_point(const double* map, int height, int width) {
  if (map[1] == 0 && map[3] == 0) return false;
  double most = 0;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    const double* row = map + i / 4 * 3;
    most = max(most, magnitude(i % 2 * width * row[0] + i / 2 % 2 * height * row[1] + row[2]));
  }
  return most < 32768;
}

// One row of a map, at a pixel's centre.
__device__ __forceinline__ double mapped(double across, double down, double move, int y, int x) {
  return across * (x + 0.5) + down * (y + 0.5) + move;
}

__device__ __forceinline__ double affine_row(const double* row, int filter, bool fixed_point, int y, int x) {
  if (filter != NEAREST) return mapped(row[0], row[1], row[2], y, x);
  if (!fixed_point) return summed(row[2] + row[1] * 0.5 + row[0] * 0.5, row[0], row[1], y, x);
  return (int)((fixed(row[2] + row[0] * 0.5 + row[1] * 0.5) + y * fixed(row[1]) + x * fixed(row[0])) >> 16);
}

__device__ __forceinline__ Spot affine(const double* map, int filter, bool fixed_point, int y, int x) {
  return {affine_row(map + 3, filter, fixed_point, y, x), affine_row(map, filter, fixed_point, y, x)};
}

__device__ __forceinline__ Spot perspective(const double* map, int y, int x) {
  const double depth = mapped(map[6], map[7], 1, y, x);
  return {mapped(map[3], map[4], map[5], y, x) / depth, mapped(map[0], map[1], map[2], y, x) / depth};
}

// Leaves the pixel as it is if the spot is outside the image, or no number. `red` is the first of three planes.
__device__ __forceinline__ void sample(int (&pixel)[3], const Plane& red, const Spot spot, int filter) {
  if (!(spot.x >= 0 && spot.x < red.width && spot.y >= 0 && spot.y < red.height)) return;
  const double back = filter == NEAREST ? 0 : 0.5;
  const int left = rounded_down(spot.x - back), top = rounded_down(spot.y - back);
  const double across = spot.x - back - left, down = spot.y - back - top;
#pragma unroll
  for (int channel = 0; channel < 3; channel++) {
    const Plane plane = {red.values + channel * red.height * red.width, red.height, red.width};
    if (filter == NEAREST) {
      pixel[channel] = plane.at(top, left);
    } else if (filter == BILINEAR) {
      const double upper = linear_row(plane, top, left, across);
      pixel[channel] = upper + (linear_row(plane, top + 1, left, across) - upper) * down;
    } else {
      const double above = cubic_row(plane, top - 1, left, across), upper = cubic_row(plane, top, left, across);
      const double lower = cubic_row(plane, top + 1, left, across), below = cubic_row(plane, top + 2, left, across);
      pixel[channel] = clamp_byte(cubic(above, upper, lower, below, down));
    }
  }
}
