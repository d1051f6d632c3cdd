// Reads four neighbouring pixels of a frame as RGB: libjpeg's "fancy" upsampling and its colour conversion.

#include "common.cuh"

__device__ __forceinline__ u32 pack_rgb(int red, int green, int blue) { return red | green << 8 | blue << 16; }

// `x` is a multiple of 4. A sample is blended 3:1 with its neighbour on the pixel's side, or with itself at
// the image's edge. Rounding alternates, so that it has no bias.
__device__ __forceinline__ void upsample(const Layout& layout, const u8* plane, int y, int x, int (&samples)[4]) {
  const bool tall = layout.luma_rows == 2, blend_rows = tall && layout.smooth;
  const int row = tall ? y / 2 : y;
  const u8* near = plane + row * layout.chroma_pitch;
  const u8* far = plane + min(max(row + y % 2 * 2 - 1, 0), layout.last_chroma_row) * layout.chroma_pitch;
  if (layout.luma_columns == 1) {
    const u32 own = *(const u32*)(near + x), other = tall ? *(const u32*)(far + x) : own;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      samples[i] = tall ? (3 * byte_of(own, i) + byte_of(other, i) + 1 + y % 2) >> 2 : byte_of(own, i);
    }
    return;
  }
  int sums[4];  // of the columns x / 2 - 1 to x / 2 + 2, times 4
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int column = min(max(x / 2 + i - 1, 0), layout.last_chroma_column);
    sums[i] = blend_rows ? 3 * near[column] + far[column] : 4 * near[column];
  }
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int own = sums[1 + i / 2], other = layout.smooth ? sums[i / 2 + i % 2 * 2] : own;
    samples[i] = (3 * own + other + (tall ? 8 - i % 2 : 4 + 4 * (i % 2))) >> 4;
  }
}

// Rows are padded to whole groups of four pixels.
__device__ __forceinline__ void load_pixels(const Layout& layout, const u8* source, int y, int x, u32 (&pixels)[4]) {
  if (layout.components == INTERLEAVED_RGB) {
    const u32* words = (const u32*)(source + (i64)y * layout.pitch + 3 * x);
    const u32 first = words[0], second = words[1], third = words[2];
    pixels[0] = first, pixels[1] = first >> 24 | second << 8;
    pixels[2] = second >> 16 | third << 16, pixels[3] = third >> 8;
    return;
  }
  const u32 luma = *(const u32*)(source + y * layout.pitch + x);
  if (layout.components == 1) {
#pragma unroll
    for (int i = 0; i < 4; i++) pixels[i] = byte_of(luma, i) * 0x010101;
    return;
  }
  int blues[4], reds[4];
  upsample(layout, source + layout.cb, y, x, blues);
  upsample(layout, source + layout.cr, y, x, reds);
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int base = byte_of(luma, i) << 16 | 32768, cb = blues[i] - 128, cr = reds[i] - 128;
    pixels[i] = pack_rgb(clamp_byte((base + 91881 * cr) >> 16), clamp_byte((base - 22554 * cb - 46802 * cr) >> 16),
                         clamp_byte((base + 116130 * cb) >> 16));
  }
}
