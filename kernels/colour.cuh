// Reads four neighbouring pixels of a frame as RGB: libjpeg's "fancy" upsampling and its colour conversion.

#include "common.cuh"

// Pixel `index` of four. Values have 16 bits of fraction; the constants round them and take 128 from Cb and Cr.
__device__ __forceinline__ u32 to_rgb(u32 lumas, int index, int cb, int cr) {
  const int luma = __byte_perm(lumas, 0, 0x4044 + 0x100 * index), half = 0x8000, most = 0xffffff;
  const int red = __viaddmin_s32_relu(luma + 91881 * cr, half - 128 * 91881, most);
  const int green = __viaddmin_s32_relu(luma - 22554 * cb - 46802 * cr, half + 128 * (22554 + 46802), most);
  const int blue = __viaddmin_s32_relu(luma + 116130 * cb, half - 128 * 116130, most);
  return __byte_perm(__byte_perm(red, green, 0x3362), blue, 0x3610);
}

__device__ __forceinline__ u32 word_at(const u8* source, u32 offset) { return __ldg((const u32*)(source + offset)); }

// Cb and Cr of four pixels. A sample is blended 3:1 with its neighbour on the pixel's side, or with itself
// at the image's edge. Rounding alternates, so that it has no bias.
__device__ __forceinline__ void upsample(const Layout& layout, const u8* source, u32 y, u32 x, int (&chroma)[2][4]) {
  const bool tall = layout.luma_rows == 2;
  const int row = tall ? y / 2 : y, beside = min(max(row + (y % 2 ? 1 : -1), 0), layout.last_chroma_row);
  const u32 near = row * layout.chroma_pitch, far = tall && layout.smooth ? beside * layout.chroma_pitch : near;
  if (layout.luma_columns == 1) {
#pragma unroll
    for (int plane = 0; plane < 2; plane++) {
      const u32 start = (plane ? layout.cr : layout.cb) + x;
      const u32 own = word_at(source, start + near), other = word_at(source, start + far);
#pragma unroll
      for (int i = 0; i < 4; i++) chroma[plane][i] = (3 * byte_of(own, i) + byte_of(other, i) + 1 + y % 2) >> 2;
    }
    return;
  }

  // The columns from x / 2 - 1 to x / 2 + 2, kept inside the image, are picked from the two words that hold them.
  const int own = x / 2, last = layout.last_chroma_column;
  const int first = max(own - 1, 0), third = min(own + 1, last), fourth = min(own + 2, last), low = first & ~3;
  const u32 picks = first + 0x10 * own + 0x100 * third + 0x1000 * fourth - 0x1111 * low;
#pragma unroll
  for (int plane = 0; plane < 2; plane++) {
    const u32 start = plane ? layout.cr : layout.cb, left = start + low, right = start + (fourth & ~3);
    const u32 nearer = __byte_perm(word_at(source, near + left), word_at(source, near + right), picks);
    const u32 farther = __byte_perm(word_at(source, far + left), word_at(source, far + right), picks);
    // From here on a word holds two values of 16 bits: first columns 0 and 2, and 1 and 3, with their rows blended.
    const u32 even = 3 * __byte_perm(nearer, 0, 0x4240) + __byte_perm(farther, 0, 0x4240);
    const u32 odd = 3 * __byte_perm(nearer, 0, 0x4341) + __byte_perm(farther, 0, 0x4341);
    const u32 middle = __byte_perm(odd, even, 0x7610);
    const u32 before = layout.smooth ? __byte_perm(even, odd, 0x5410) : middle;
    const u32 after = layout.smooth ? __byte_perm(even, odd, 0x7632) : middle;
    const u32 pairs[2] = {(3 * middle + before + (tall ? 0x80008 : 0x40004)) >> 4,
                          (3 * middle + after + (tall ? 0x70007 : 0x80008)) >> 4};
#pragma unroll
    for (int i = 0; i < 4; i++) chroma[plane][i] = byte_of(pairs[i % 2], i / 2 * 2);
  }
}

// `x` is a multiple of 4, and rows are padded to that unless they are PLANAR. A pixel's top byte may be anything.
__device__ __forceinline__ void load_pixels(const Layout& layout, const u8* source, u32 y, u32 x, u32 (&pixels)[4]) {
  if (PLANAR) {  // red, green and blue lie where Y, Cb and Cr would
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const u8* red = source + (y * layout.pitch + min(x + i, layout.pitch - 1u));
      pixels[i] = __ldg(red) | __ldg(red + layout.cb) << 8 | __ldg(red + layout.cr) << 16;
    }
    return;
  }
  if (layout.components == RGB) {
    const u8* own = source + (i64)y * layout.pitch + 3 * x;
    const u32 first = word_at(own, 0), second = word_at(own, 4), third = word_at(own, 8);
    pixels[0] = first, pixels[1] = first >> 24 | second << 8;
    pixels[2] = second >> 16 | third << 16, pixels[3] = third >> 8;
    return;
  }
  const u32 offset = y * layout.pitch + x, lumas = word_at(source, offset);
  if (layout.components == 1) {
#pragma unroll
    for (int i = 0; i < 4; i++) pixels[i] = __byte_perm(lumas, 0, 0x1111 * i);
  } else if (layout.luma_rows * layout.luma_columns == 1) {
    const u32 blues = word_at(source, layout.cb + offset), reds = word_at(source, layout.cr + offset);
#pragma unroll
    for (int i = 0; i < 4; i++) pixels[i] = to_rgb(lumas, i, byte_of(blues, i), byte_of(reds, i));
  } else {
    int chroma[2][4];
    upsample(layout, source, y, x, chroma);
#pragma unroll
    for (int i = 0; i < 4; i++) pixels[i] = to_rgb(lumas, i, chroma[0][i], chroma[1][i]);
  }
}
