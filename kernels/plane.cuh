// One channel of a uint8 CHW image.

struct Plane {
  const u8* values;
  int height, width;

  __device__ __forceinline__ int at(int y, int x) const { return values[y * width + x]; }
};

// Mirrors a position back inside. With `repeats` 1 the edge's own pixel is mirrored too.
__device__ __forceinline__ int reflected(int position, int length, int repeats = 0) {
  if (position >= 0 && position < length) return position;
  const int period = max(2 * (length - 1 + repeats), 1), folded = max(position, -position - repeats) % period;
  return min(folded, period - repeats - folded);
}
