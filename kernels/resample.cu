// The fused step: upsample, convert to RGB, resize horizontally, round, resize vertically, normalize, lay out.
//
// In:      `planes` from the IDCT, or `pixels` (RGB from the host decoder or an earlier pass, which after an
//          effect is PLANAR); `taps`; `table`, the bits of the normalized value for each channel and byte.
//          FILL is the colour of the padding. Sums start from it, and add how each pixel differs from it.
// Out:     `output`, in LAYOUT, as Element: `count` images of a batch of `batch`.
// Threads: a block makes one tile, a warp wide and TILE_ROWS high. It streams the tile's source through shared
//          memory in chunks, so that any scale fits, and each source pixel is converted once. A chunk is large
//          enough that most tiles need just one. In HWCN, neighbouring addresses belong to different images, so a
//          block makes the same tile of GROUP images and stores them together, a whole 32-byte sector at a time.
// Bound:   by integer instructions: about 8 for each tap of each pixel.

#include "colour.cuh"

constexpr int WARPS = RESAMPLE_THREADS / WARP;
constexpr int CHUNK_COLUMNS = 96, CHUNK_ROWS_A_THREAD = CHUNK_ROWS / WARPS;
// A tile's row is 96 bytes in the output's order. In the vertical pass 8 threads share it, with 3 words each.
constexpr int ROW_VALUES = 3 * WARP, ROW_THREADS = 8, ROWS_AT_ONCE = RESAMPLE_THREADS / ROW_THREADS;
constexpr int TILE_ROWS_A_THREAD = (TILE_ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
// As many as fit a multiprocessor without spilling registers.
constexpr int RESIDENT_BLOCKS = GROUP > 1 || FILL ? 2 : 3;
constexpr int HALF = 1 << (WEIGHT_BITS - 1);

// The extra words spread columns, and images, over the banks.
typedef u32 Chunk[CHUNK_ROWS][CHUNK_COLUMNS + 4];
typedef u32 Narrowed[CHUNK_ROWS][ROW_VALUES / 4];
typedef u32 Tile[TILE_ROWS * ROW_VALUES / 4 + 1];
// A thread's part of a tile: by row, word and byte.
typedef int Sums[TILE_ROWS_A_THREAD][3][4];

struct Span {
  int start, end;
};

// One axis's part of `taps`.
struct Taps {
  const int* values;
  u32 length, most;

  __device__ __forceinline__ const int* of(u32 output) const { return values + min(output, length - 1); }

  __device__ __forceinline__ Span span(u32 output) const {
    const int start = __ldg(of(output));
    return {start, start + __ldg(of(output) + length)};
  }

  // The next tap's weight lies `length` further on.
  __device__ __forceinline__ const int* weight(u32 output, u32 tap) const { return of(output) + (2 + tap) * length; }

  // What an output's sum starts from.
  __device__ __forceinline__ int start(u32 output, int fill) const {
    return FILL ? HALF + fill * __ldg(weight(output, most - 1)) : HALF;
  }
};

__device__ __forceinline__ int fill_of(int channel) { return FILL >> 8 * channel & 255; }

// Of a byte of one of a thread's words in the vertical pass.
__device__ __forceinline__ int channel_of(int word, int k) {
  return LAYOUT == NCHW ? word : (threadIdx.x % ROW_THREADS + (ROW_THREADS * word + k) % 3) % 3;
}

// The source of a warp's outputs, given each lane's. It starts at a multiple of 4, as loads do.
__device__ __forceinline__ Span reach(const Span own, int last_lane) {
  const int first_start = __shfl_sync(ALL_LANES, own.start, 0),
            last_start = __shfl_sync(ALL_LANES, own.start, last_lane);
  const int first_end = __shfl_sync(ALL_LANES, own.end, 0), last_end = __shfl_sync(ALL_LANES, own.end, last_lane);
  return {min(first_start, last_start) & ~3, max(first_end, last_end)};
}

__device__ __forceinline__ int rounded(int sum) { return clamp_byte(sum >> WEIGHT_BITS); }

// Loads follow the stored rows, which for a transposed image are the chunk's columns.
__device__ __forceinline__ void load_chunk(Chunk& chunk, const Layout& layout, const u8* source, Span rows,
                                           Span columns) {
  const Span stored_rows = layout.transposed ? columns : rows, stored_columns = layout.transposed ? rows : columns;
  const u32 groups = (u32)(stored_columns.end - stored_columns.start + 3) / 4;
  // For numbers as small as a chunk's, a product with this is an exact division.
  const u32 reciprocal = 65536 / groups + 1;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < groups * (stored_rows.end - stored_rows.start); i += RESAMPLE_THREADS) {
    const u32 y = i * reciprocal >> 16, x = 4 * (i - y * groups);
    u32 pixels[4];
    load_pixels(layout, source, stored_rows.start + y, stored_columns.start + x, pixels);
    if (layout.transposed) {
#pragma unroll
      for (int k = 0; k < 4; k++) chunk[x + k][y] = pixels[k];
    } else {
      *(uint4*)&chunk[y][x] = {pixels[0], pixels[1], pixels[2], pixels[3]};
    }
  }
}

// The horizontal pass over some source rows. A lane makes one column of its warp's rows.
__device__ __forceinline__ void narrow(Narrowed& narrowed, Chunk& chunk, const Layout& layout, const u8* source,
                                       const Taps& taps, int output, Span own, Span rows, Span all_columns) {
  const int lane = threadIdx.x % WARP, first_row = threadIdx.x / WARP * CHUNK_ROWS_A_THREAD;
  // Rows past the chunk's end hold leftovers, which no vertical tap reads.
  const bool busy = rows.start + first_row < rows.end;
  int sums[CHUNK_ROWS_A_THREAD][3];
#pragma unroll
  for (int i = 0; i < 3 * CHUNK_ROWS_A_THREAD; i++) sums[i / 3][i % 3] = taps.start(output, fill_of(i % 3));
  int x = all_columns.start;
#pragma unroll 1
  do {
    const int end = min(x + CHUNK_COLUMNS, all_columns.end);
    load_chunk(chunk, layout, source, rows, {x, end});
    __syncthreads();
    int column = max(own.start, x);
    const int* weights = taps.weight(output, column - own.start);
#pragma unroll 1
    for (; busy && column < min(own.end, end); column++, weights += taps.length) {
      const int weight = __ldg(weights);
#pragma unroll
      for (int i = 0; i < CHUNK_ROWS_A_THREAD; i++) {
        const u32 pixel = chunk[first_row + i][column - x];
#pragma unroll
        for (int channel = 0; channel < 3; channel++)
          sums[i][channel] += (byte_of(pixel, channel) - fill_of(channel)) * weight;
      }
    }
    __syncthreads();
  } while ((x += CHUNK_COLUMNS) < all_columns.end);
  if (busy) {
#pragma unroll
    for (int i = 0; i < 3 * CHUNK_ROWS_A_THREAD; i++) {
      ((u8*)narrowed[first_row + i / 3])[LAYOUT == NCHW ? i % 3 * WARP + lane : 3 * lane + i % 3] =
          rounded(sums[i / 3][i % 3]);
    }
  }
}

__device__ __forceinline__ int tile_row(int index) { return index * ROWS_AT_ONCE + threadIdx.x / ROW_THREADS; }

__device__ __forceinline__ int row_word(int index) { return index * ROW_THREADS + threadIdx.x % ROW_THREADS; }

__device__ __forceinline__ void sum_tile(Sums& sums, Chunk& chunk, Narrowed& narrowed, const Frame& frame,
                                         const u8* source, const int* taps, int top, int left) {
  const int lane = threadIdx.x % WARP;
  const Taps vertical = {in_registers(taps + frame.taps[0]), (u32)frame.axes[0].output_length,
                         (u32)frame.axes[0].max_taps};
  const Taps horizontal = {in_registers(taps + frame.taps[1]), (u32)frame.axes[1].output_length,
                           (u32)frame.axes[1].max_taps};
  const Span own_columns = horizontal.span(left + lane), all_columns = reach(own_columns, WARP - 1);
  const Span all_rows = reach(vertical.span(top + lane), TILE_ROWS - 1);
#pragma unroll
  for (int i = 0; i < 12 * TILE_ROWS_A_THREAD; i++)
    sums[i / 12][i / 4 % 3][i % 4] = vertical.start(top + tile_row(i / 12), fill_of(channel_of(i / 4 % 3, i % 4)));
#pragma unroll 1
  for (int y = all_rows.start; y < all_rows.end && all_columns.start < all_columns.end; y += CHUNK_ROWS) {
    const Span rows = {y, min(y + CHUNK_ROWS, all_rows.end)};
    narrow(narrowed, chunk, frame.layout, source, horizontal, left + lane, own_columns, rows, all_columns);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < TILE_ROWS_A_THREAD; i++) {
      if (tile_row(i) >= TILE_ROWS) break;
      const Span own = vertical.span(top + tile_row(i));
      int row = max(own.start, y);
      const int* weights = vertical.weight(top + tile_row(i), row - own.start);
#pragma unroll 1
      for (; row < min(own.end, rows.end); row++, weights += vertical.length) {
        const int weight = __ldg(weights);
#pragma unroll
        for (int word = 0; word < 3; word++) {
          const u32 bytes = narrowed[row - y][row_word(word)];
#pragma unroll
          for (int k = 0; k < 4; k++) sums[i][word][k] += (byte_of(bytes, k) - fill_of(channel_of(word, k))) * weight;
        }
      }
    }
  }
}

struct __align__(4 * sizeof(Element)) Quad {
  Element values[4];
};

// NHWC and NCHW: each of a thread's words becomes four neighbouring values of the output.
__device__ __forceinline__ void store_tile(Element* output, const Sums& sums, const Element* levels, const Frame& frame,
                                           int top, int left) {
  const int height = frame.axes[0].output_length, width = frame.axes[1].output_length;
  const u32 pitch = LAYOUT == NCHW ? width : frame.output_pitch, row_end = LAYOUT == NCHW ? width : 3 * width;
  const bool aligned = ((u32)(u64)output / sizeof(Element) | pitch | row_end) % 4 == 0;
#pragma unroll
  for (int i = 0; i < TILE_ROWS_A_THREAD; i++) {
    const int y = top + tile_row(i);
    if (tile_row(i) >= TILE_ROWS || y >= height) break;
#pragma unroll
    for (int word = 0; word < 3; word++) {
      const u32 x = LAYOUT == NCHW ? left + 4 * row_word(0) : 3 * left + 4 * row_word(word);
      Quad quad;
#pragma unroll
      for (int k = 0; k < 4; k++) {
        const int channel = channel_of(word, k);
        quad.values[k] = NORMALIZED ? (levels + 256 * channel)[rounded(sums[i][word][k])] : rounded(sums[i][word][k]);
      }
      Element* target = output + (((LAYOUT == NCHW ? word * height : 0) + y) * pitch + x);
      if (aligned) {
        if (x < row_end) *(Quad*)target = quad;
      } else {
#pragma unroll
        for (int k = 0; k < 4; k++) {
          if (x + k < row_end) target[k] = quad.values[k];
        }
      }
    }
  }
}

__device__ __forceinline__ void keep_tile(Tile& tile, const Sums& sums) {
#pragma unroll
  for (int i = 0; i < TILE_ROWS_A_THREAD; i++) {
    if (tile_row(i) >= TILE_ROWS) break;
#pragma unroll
    for (int word = 0; word < 3; word++) {
      u32 bytes = 0;
#pragma unroll
      for (int k = 0; k < 4; k++) bytes |= (u32)rounded(sums[i][word][k]) << 8 * k;
      tile[tile_row(i) * ROW_VALUES / 4 + row_word(word)] = bytes;
    }
  }
}

// HWCN: a thread keeps to one image, and its neighbours store the same value of the next images.
__device__ __forceinline__ void store_group(Element* output, const Tile* tiles, const Element* levels, int images,
                                            int batch, const Frame& frame, int top, int left) {
  const int height = frame.axes[0].output_length, width = frame.axes[1].output_length, image = threadIdx.x % GROUP;
  if (image >= images) return;
#pragma unroll 1
  for (int value = threadIdx.x / GROUP; value < min(ROW_VALUES, 3 * (width - left));
       value += RESAMPLE_THREADS / GROUP) {
    const Element* own_levels = levels + 256 * (value % 3);
    Element* target = output + ((i64)top * frame.output_pitch + 3 * left + value) * batch + image;
#pragma unroll 4
    for (int row = 0; row < min(TILE_ROWS, height - top); row++) {
      const int byte = ((const u8*)tiles[image])[row * ROW_VALUES + value];
      target[(i64)row * frame.output_pitch * batch] = NORMALIZED ? own_levels[byte] : byte;
    }
  }
}

extern "C" __global__ void __launch_bounds__(RESAMPLE_THREADS, RESIDENT_BLOCKS)
    resample(const Frame* __restrict__ frames, int count, int batch, const u8* __restrict__ planes,
             const u8* __restrict__ pixels, const int* __restrict__ taps, const Element* __restrict__ table,
             Element* __restrict__ output) {
  __shared__ __align__(16) Chunk chunk;
  __shared__ Narrowed narrowed;
  __shared__ Tile tiles[GROUP];
  __shared__ Frame frame;
  // Lookups go all over the table, which shared memory serves faster than the cache.
  __shared__ Quad levels[3 * 256 / 4];

  const int first_image = blockIdx.y * GROUP, images = GROUP > 1 ? min(GROUP, count - first_image) : 1;
  frames += first_image;
  const u32 tiles_across = (frames->axes[1].output_length + WARP - 1u) / WARP;
  const int top = blockIdx.x / tiles_across * TILE_ROWS, left = blockIdx.x % tiles_across * WARP;
  if (top >= frames->axes[0].output_length) return;
#pragma unroll 1
  for (u32 i = threadIdx.x; NORMALIZED && i < 3 * 256 / 4; i += RESAMPLE_THREADS) levels[i] = ((const Quad*)table)[i];
#pragma unroll 1
  for (int image = 0; image < images; image++) {
    // From shared memory its fields are read where needed; from global memory they would all sit in registers.
    if (threadIdx.x < sizeof(Frame) / 4) ((u32*)&frame)[threadIdx.x] = ((const u32*)&frames[image])[threadIdx.x];
    __syncthreads();
    const u8* source = in_registers((frame.layout.components == RGB ? pixels : planes) + frame.source);
    Sums sums;
    sum_tile(sums, chunk, narrowed, frame, source, taps, top, left);
    if (LAYOUT == HWCN) {
      keep_tile(tiles[image], sums);
      __syncthreads();
    } else {
      store_tile(output + frame.output, sums, (const Element*)levels, frame, top, left);
    }
  }
  if (LAYOUT == HWCN) store_group(output + first_image, tiles, (const Element*)levels, images, batch, frame, top, left);
}
