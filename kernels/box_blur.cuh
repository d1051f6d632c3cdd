// Pillow's GaussianBlur: BOX_PASSES box blurs along the rows and as many down the columns, each rounded to a byte.

constexpr int PATCH = EFFECT_TILE + 2 * MAX_RADIUS;
typedef u8 Patches[2][PATCH][PATCH];

// One tile, with as much around it as the passes reach. Every thread of the block must call it.
__device__ __forceinline__ void box_blur_tile(Patches& patches, u8* target, const Plane& plane, const Effect& effect,
                                              int top, int left) {
  const int radius = effect.values[0], reach = BOX_PASSES * (radius + 1);
  const u32 inner_weight = effect.values[1], end_weight = effect.values[2];
  const int first_row = max(top - reach, 0), rows = min(top + EFFECT_TILE + reach, plane.height) - first_row;
  const int first_column = max(left - reach, 0), columns = min(left + EFFECT_TILE + reach, plane.width) - first_column;
  for (int i = threadIdx.x; i < rows * columns; i += EFFECT_THREADS)
    patches[0][i / columns][i % columns] = plane.at(first_row + i / columns, first_column + i % columns);
  __syncthreads();
  // Each pass repeats the patch's edge. Where that is not the image's, the error does not spread as far as the tile.
  for (int pass = 0; pass < 2 * BOX_PASSES; pass++) {
    const auto& source = patches[pass % 2];
    for (int i = threadIdx.x; i < rows * columns; i += EFFECT_THREADS) {
      const int y = i / columns, x = i % columns;
      u32 sum = 1u << (BOX_BITS - 1);
      for (int step = -radius - 1; step <= radius + 1; step++) {
        const u32 level = pass < BOX_PASSES ? source[y][min(max(x + step, 0), columns - 1)]
                                            : source[min(max(y + step, 0), rows - 1)][x];
        sum += level * (step < -radius || step > radius ? end_weight : inner_weight);
      }
      patches[1 - pass % 2][y][x] = sum >> BOX_BITS;
    }
    __syncthreads();
  }
  for (int i = threadIdx.x; i < EFFECT_TILE * EFFECT_TILE; i += EFFECT_THREADS) {
    const int y = top + i / EFFECT_TILE, x = left + i % EFFECT_TILE;
    if (y < plane.height && x < plane.width) target[y * plane.width + x] = patches[0][y - first_row][x - first_column];
  }
  __syncthreads();
}
