// Turns the region's coefficients into planes of samples.
//
// The arithmetic is the Independent JPEG Group's accurate integer IDCT (after Loeffler, Ligtenberg and
// Moschytz), which is libjpeg-turbo's default and so Pillow's. This work is based in part on theirs.
//
// In:      `coefficients`, and the quantization tables in `files`. There the host has also put the coefficients of
//          each progressive JPEG.
// Out:     `planes`: for each image Y, then Cb, then Cr, each as large as the region. With DRAFT, blocks may be
//          smaller than 8 by 8, and then fill only a plane's top left.
// Threads: grid y is the image; a thread takes a block at a time, with all 64 values in registers. Neighbouring
//          threads take neighbouring blocks of a plane, so a warp stores 256 contiguous bytes of a row.
// Bound:   by memory: 128 bytes in and 64 out for each block.

#include "common.cuh"

// Where the coefficient of this row and column stands in zigzag order.
__device__ constexpr int zigzag(int row, int column) {
  const int diagonal = row + column, along = diagonal % 2 ? row : column;
  return diagonal < 8 ? diagonal * (diagonal + 1) / 2 + along
                      : 64 - (15 - diagonal) * (16 - diagonal) / 2 + along - (diagonal - 7);
}

// One 8-point transform in place, with 13-bit constants. Unsigned, since damaged data overflows.
template <int STRIDE, int SHIFT>
__device__ __forceinline__ void transform(int* values) {
  u32 in[8];
#pragma unroll
  for (int i = 0; i < 8; i++) in[i] = values[i * STRIDE];

  const u32 sum = (in[0] + in[4]) * 8192 + (1 << (SHIFT - 1));
  const u32 difference = (in[0] - in[4]) * 8192 + (1 << (SHIFT - 1));
  const u32 outer = in[2] * 10703 + in[6] * 4433, inner = in[2] * 4433 - in[6] * 10704;
  const u32 even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

  const u32 z3 = (in[1] + in[5]) * 9633 - (in[3] + in[7]) * 6436;
  const u32 z4 = (in[1] + in[5]) * 6437 + (in[3] + in[7]) * 9633;
  const u32 odd[4] = {z4 + in[1] * 4926 - in[7] * 7373, z3 + in[3] * 4177 - in[5] * 20995,
                      z4 - in[5] * 4176 - in[3] * 20995, z3 - in[7] * 4927 - in[1] * 7373};
#pragma unroll
  for (int i = 0; i < 4; i++) {
    values[i * STRIDE] = (int)(even[i] + odd[i]) >> SHIFT;
    values[(7 - i) * STRIDE] = (int)(even[i] - odd[i]) >> SHIFT;
  }
}

// The same to `size` outputs, which is 4, 2 or 1.
template <int STRIDE, int SHIFT>
__device__ __forceinline__ void reduce(int* values, int size) {
  u32 in[8];
#pragma unroll
  for (int i = 0; i < 8; i++) in[i] = values[i * STRIDE];

  const int extra = size == 1 ? 0 : 4 / size, shift = SHIFT + extra;  // bits of fraction
  const u32 level = (in[0] * 8192 << extra) + (1 << (shift - 1));
  u32 even = 0, odd[2] = {0, 0};
  if (size == 4) {
    even = in[2] * 15137 - in[6] * 6270;
    odd[0] = in[1] * 20995 + in[3] * 7373 - in[5] * 4926 - in[7] * 4176;
    odd[1] = in[1] * 8697 - in[3] * 17799 + in[5] * 11893 - in[7] * 1730;
  } else if (size == 2) {
    odd[0] = in[1] * 29692 - in[3] * 10426 + in[5] * 6967 - in[7] * 5906;
    odd[1] = 0 - odd[0];
  }
  values[0] = (int)(level + even + odd[0]) >> shift;
  values[STRIDE] = (int)(level - even + odd[1]) >> shift;
  values[2 * STRIDE] = (int)(level - even - odd[1]) >> shift;
  values[3 * STRIDE] = (int)(level + even - odd[0]) >> shift;
}

// Only damaged data leaves 16 bits. Treating it as the CPU's 16-bit lanes do keeps the two equal.
__device__ __forceinline__ int saturated(int value) { return min(max(value, -32768), 32767); }

__device__ __forceinline__ u32 pack_samples(const int* values) {
  u32 word = 0;
#pragma unroll
  for (int i = 0; i < 4; i++) word |= (u32)clamp_byte(values[i] + 128) << 8 * i;
  return word;
}

__device__ __forceinline__ void store_reduced(int (&values)[64], int size, u8* corner, int pitch) {
#pragma unroll
  for (int i = 0; i < 8; i++) reduce<8, 11>(values + i, size);
#pragma unroll
  for (int i = 0; i < 32; i++) values[i] = saturated(values[i]);
#pragma unroll
  for (int i = 0; i < 4; i++) {
    if (i >= size) break;
    reduce<1, 18>(values + 8 * i, size);
    const u32 samples = pack_samples(values + 8 * i);
    u8* row = corner + i * pitch;
    if (size == 4) *(u32*)row = samples;
    if (size == 2) *(u16*)row = samples;
    if (size == 1) *row = samples;
  }
}

extern "C" __global__ void __launch_bounds__(IDCT_THREADS)
    idct(const Scan* __restrict__ scans, const u8* __restrict__ files, const uint4* __restrict__ coefficients,
         u8* __restrict__ planes) {
  __shared__ int quantization[3][64];

  const Scan& scan = scans[blockIdx.y];
  const int columns = scan.region.columns, mcus = scan.region.rows * columns, mcu_blocks = scan.region.mcu_blocks;
  const int luma_rows = scan.header.luma_rows, luma_columns = scan.header.luma_columns;
  const int luma_total = mcus * luma_rows * luma_columns, total = mcus * mcu_blocks;
  if (blockIdx.x * IDCT_THREADS >= total) return;
  for (int i = threadIdx.x; i < 64 * scan.header.components; i += IDCT_THREADS) {
    quantization[i / 64][i % 64] = files[scan.file + scan.header.quantization[i / 64] + i % 64];
  }
  __syncthreads();
  const uint4* own = scan.header.progressive ? (const uint4*)(files + scan.file + scan.header.scan_start)
                                             : coefficients + 8 * scan.blocks;

  for (int block = blockIdx.x * IDCT_THREADS + threadIdx.x; block < total; block += gridDim.x * IDCT_THREADS) {
    const int component = (block >= luma_total) + (block >= luma_total + mcus);
    const int plane_start = component ? luma_total + (component - 1) * mcus : 0;
    const int plane_columns = component ? columns : columns * luma_columns;
    const int row = (block - plane_start) / plane_columns, column = (block - plane_start) % plane_columns;
    int in_scan = (block - plane_start) * mcu_blocks + mcu_blocks - 3 + component;
    if (component == 0) {
      // Sampling factors are 1 or 2, so factor - 1 is both a shift and a mask.
      const int mcu = (row >> (luma_rows - 1)) * columns + (column >> (luma_columns - 1));
      in_scan = mcu * mcu_blocks + (row & (luma_rows - 1)) * luma_columns + (column & (luma_columns - 1));
    }

    u32 pairs[32];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const uint4 loaded = __ldg(own + 8 * in_scan + i);
      pairs[4 * i] = loaded.x, pairs[4 * i + 1] = loaded.y, pairs[4 * i + 2] = loaded.z, pairs[4 * i + 3] = loaded.w;
    }
    int values[64];
#pragma unroll
    for (int i = 0; i < 64; i++) {
      const int index = zigzag(i / 8, i % 8);
      values[i] = (short)((pairs[index / 2] >> index % 2 * 16) * quantization[component][index]);
    }
    const int size = !DRAFT ? 8 : component ? scan.region.chroma_size : scan.region.luma_size;
    if (size < 8) {
      const int pitch = 8 * columns << (component ? 0 : scan.region.wide);
      store_reduced(values, size, planes + 64 * (scan.blocks + plane_start) + size * (row * pitch + column), pitch);
      continue;
    }
#pragma unroll
    for (int i = 0; i < 8; i++) transform<8, 11>(values + i);
#pragma unroll
    for (int i = 0; i < 64; i++) values[i] = saturated(values[i]);

    u8* corner = planes + 64 * (scan.blocks + plane_start + row * plane_columns) + 8 * column;
#pragma unroll
    for (int i = 0; i < 8; i++) {
      transform<1, 18>(values + 8 * i);
      *(uint2*)(corner + 8 * i * plane_columns) = {pack_samples(values + 8 * i), pack_samples(values + 8 * i + 4)};
    }
  }
}
