// Makes mosaics of tiles.
//
// In:      `tiles`, uint8 NHWC of `tile_height` by `tile_width`; `pastes`, TILES for each mosaic; `fill`, with red in
//          its lowest byte.
// Out:     `mosaics`, each `height` rows of `pitch` RGB pixels.
// Threads: grid y is the mosaic, and a thread makes one pixel.
// Bound:   by memory.

#include "common.cuh"

extern "C" __global__ void __launch_bounds__(COPY_THREADS)
    paste(const u8* __restrict__ tiles, int tile_height, int tile_width, const Paste* __restrict__ pastes, u32 fill,
          int height, int pitch, u8* __restrict__ mosaics) {
  const int pixel = blockIdx.x * COPY_THREADS + threadIdx.x, y = pixel / pitch, x = pixel % pitch;
  if (y >= height) return;
  const u8* source = nullptr;
#pragma unroll
  for (int index = 0; index < TILES; index++) {
    const Paste& box = pastes[TILES * blockIdx.y + index];
    if (y >= box.top && y < box.bottom && x >= box.left && x < box.right)
      source = tiles + 3 * (((i64)box.tile * tile_height + y - box.top) * tile_width + x - box.left);
  }
  u8* target = mosaics + 3 * ((i64)blockIdx.y * height * pitch + pixel);
#pragma unroll
  for (int channel = 0; channel < 3; channel++) target[channel] = source ? source[channel] : byte_of(fill, channel);
}
