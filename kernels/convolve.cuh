// Sharpness and blur of one plane.

// Blends with Pillow's SMOOTH, which leaves the border as it is.
__device__ __forceinline__ int sharpened(const Plane& plane, int y, int x, float factor) {
  const int level = plane.at(y, x);
  if (y == 0 || x == 0 || y == plane.height - 1 || x == plane.width - 1) return level;
  int sum = 4 * level + 6;
#pragma unroll
  for (int i = 0; i < 9; i++) sum += plane.at(y + i / 3 - 1, x + i % 3 - 1);
  return blend(sum / 13, level, factor);
}

typedef u16 Columns[EFFECT_TILE][EFFECT_TILE + 2 * MAX_RADIUS];

// One tile, down each column and then along each row. Every thread of the block must call it.
__device__ __forceinline__ void blur_tile(Columns& columns, u8* target, const Plane& plane, const Effect& effect,
                                          int top, int left) {
  constexpr int KEPT_BITS = 8;  // below a level, between the two passes
  const int down = effect.values[0], across = effect.values[1], span = EFFECT_TILE + 2 * across;
  const int rows = min(EFFECT_TILE, plane.height - top);
  for (int i = threadIdx.x; i < rows * span; i += EFFECT_THREADS) {
    const int y = top + i / span, x = reflected(left - across + i % span, plane.width);
    int sum = effect.weights[0][0] * plane.at(y, x) + (1 << (BLUR_BITS - KEPT_BITS - 1));
    for (int distance = 1; distance <= down; distance++) {
      const int above = reflected(y - distance, plane.height), below = reflected(y + distance, plane.height);
      sum += effect.weights[0][distance] * (plane.at(above, x) + plane.at(below, x));
    }
    columns[i / span][i % span] = sum >> (BLUR_BITS - KEPT_BITS);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < rows * EFFECT_TILE; i += EFFECT_THREADS) {
    const int y = i / EFFECT_TILE, x = i % EFFECT_TILE;
    const u16* centre = &columns[y][across + x];
    int sum = effect.weights[1][0] * *centre + (1 << (BLUR_BITS + KEPT_BITS - 1));
    for (int distance = 1; distance <= across; distance++)
      sum += effect.weights[1][distance] * (centre[-distance] + centre[distance]);
    if (left + x < plane.width) target[(top + y) * plane.width + left + x] = sum >> (BLUR_BITS + KEPT_BITS);
  }
  __syncthreads();
}
