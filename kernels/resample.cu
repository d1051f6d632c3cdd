// The fused step: upsample, convert to RGB, resize horizontally, round, resize vertically, normalize, lay out.
//
// In:      `planes` from the IDCT, or `pixels` (RGB from the host decoder or an earlier pass); `taps`; `table`,
//          the bits of the normalized value for each channel and byte.
// Out:     `output`, in LAYOUT, as Element: `count` images of a batch of `batch`.
// Threads: a block makes one tile, a warp wide and TILE_ROWS high. It streams the tile's source through shared
//          memory in chunks, so that any scale fits, and each source pixel is converted once. In HWCN,
//          neighbouring addresses belong to different images, so a block makes the same tile of GROUP images
//          and stores them together, a whole 32-byte sector at a time.
// Bound:   by integer instructions: about 7 for each tap of each pixel.

#include "colour.cuh"

constexpr int WARPS = RESAMPLE_THREADS / WARP;
constexpr int CHUNK_ROWS = 32, CHUNK_COLUMNS = 128;
constexpr int CHUNK_ROWS_A_THREAD = CHUNK_ROWS / WARPS, TILE_ROWS_A_THREAD = TILE_ROWS / WARPS;
// As many as fit a multiprocessor without spilling registers.
constexpr int RESIDENT_BLOCKS = GROUP > 1 ? 2 : 3;
constexpr int TILE_ROW_VALUES = 3 * WARP;

// The extra words spread columns, and images, over the banks.
typedef u32 Chunk[CHUNK_ROWS][CHUNK_COLUMNS + 4];
typedef u32 Narrowed[CHUNK_ROWS][WARP];
typedef u8 Tile[TILE_ROWS * TILE_ROW_VALUES + 4];

struct Span {
  int start, end;
};

// One axis's part of `taps`.
struct Taps {
  const int* values;
  int length;

  __device__ __forceinline__ Span span(int output) const {
    output = min(output, length - 1);
    return {values[output], values[output] + values[length + output]};
  }

  // The source of `count` outputs. It starts at a multiple of 4, as loads do.
  __device__ __forceinline__ Span reach(int output, int count) const {
    const Span first = span(output), last = span(output + count - 1);
    return {min(first.start, last.start) & ~3, max(first.end, last.end)};
  }

  __device__ __forceinline__ int weight(int output, int tap) const {
    return values[(2u + tap) * length + min(output, length - 1)];
  }
};

struct Sum {
  int red = 1 << (WEIGHT_BITS - 1), green = 1 << (WEIGHT_BITS - 1), blue = 1 << (WEIGHT_BITS - 1);

  __device__ __forceinline__ void add(u32 pixel, int weight) {
    red += byte_of(pixel, 0) * weight;
    green += byte_of(pixel, 1) * weight;
    blue += byte_of(pixel, 2) * weight;
  }

  __device__ __forceinline__ u32 rounded() const {
    return pack_rgb(clamp_byte(red >> WEIGHT_BITS), clamp_byte(green >> WEIGHT_BITS), clamp_byte(blue >> WEIGHT_BITS));
  }
};

// Loads follow the stored rows, which for a transposed image are the chunk's columns.
__device__ __forceinline__ void load_chunk(Chunk& chunk, const Layout& layout, const u8* source, Span rows,
                                           Span columns) {
  const Span stored_rows = layout.transposed ? columns : rows, stored_columns = layout.transposed ? rows : columns;
  const u32 groups = (stored_columns.end - stored_columns.start + 3) / 4;
  for (u32 i = threadIdx.x; i < groups * (stored_rows.end - stored_rows.start); i += RESAMPLE_THREADS) {
    const int y = i / groups, x = i % groups * 4;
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

__device__ __forceinline__ void make_tile(Tile& tile, Chunk& chunk, Narrowed& narrowed, Span* row_spans,
                                          const Frame& frame, const u8* source, const int* taps, int top, int left) {
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const Taps vertical = {taps + frame.taps[0], frame.axes[0].output_length};
  const Taps horizontal = {taps + frame.taps[1], frame.axes[1].output_length};
  const Span all_rows = vertical.reach(top, TILE_ROWS), all_columns = horizontal.reach(left, WARP);
  const Span my_columns = horizontal.span(left + lane);
  const int my_first_row = warp * CHUNK_ROWS_A_THREAD;

  if (threadIdx.x < TILE_ROWS) row_spans[threadIdx.x] = vertical.span(top + threadIdx.x);

  Sum results[TILE_ROWS_A_THREAD];
  for (int y = all_rows.start; y < all_rows.end && all_columns.start < all_columns.end; y += CHUNK_ROWS) {
    const Span rows = {y, min(y + CHUNK_ROWS, all_rows.end)};
    Sum across[CHUNK_ROWS_A_THREAD];
    for (int x = all_columns.start; x < all_columns.end; x += CHUNK_COLUMNS) {
      const Span columns = {x, min(x + CHUNK_COLUMNS, all_columns.end)};
      load_chunk(chunk, frame.layout, source, rows, columns);
      __syncthreads();
      // Rows past the chunk's end hold leftovers, which no vertical tap reads.
      const int end = y + my_first_row < rows.end ? min(my_columns.end, columns.end) : 0;
#pragma unroll 1
      for (int column = max(my_columns.start, x); column < end; column++) {
        const int weight = horizontal.weight(left + lane, column - my_columns.start);
#pragma unroll
        for (int i = 0; i < CHUNK_ROWS_A_THREAD; i++) across[i].add(chunk[my_first_row + i][column - x], weight);
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < CHUNK_ROWS_A_THREAD; i++) narrowed[my_first_row + i][lane] = across[i].rounded();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < TILE_ROWS_A_THREAD; i++) {
      const int output = top + warp + i * WARPS;
      const Span my_rows = row_spans[warp + i * WARPS];
#pragma unroll 1
      for (int row = max(my_rows.start, y); row < min(my_rows.end, rows.end); row++) {
        results[i].add(narrowed[row - y][lane], vertical.weight(output, row - my_rows.start));
      }
    }
  }
#pragma unroll
  for (int i = 0; i < TILE_ROWS_A_THREAD; i++) {
    const u32 pixel = results[i].rounded();
#pragma unroll
    for (int channel = 0; channel < 3; channel++) {
      tile[(warp + i * WARPS) * TILE_ROW_VALUES + 3 * lane + channel] = byte_of(pixel, channel);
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
  __shared__ Span row_spans[TILE_ROWS];

  const int first_image = blockIdx.y * GROUP, images = min(GROUP, count - first_image);
  frames += first_image;
  const int height = frames->axes[0].output_length, width = frames->axes[1].output_length;
  const int tiles_across = (width + WARP - 1) / WARP;
  const int top = blockIdx.x / tiles_across * TILE_ROWS, left = blockIdx.x % tiles_across * WARP;
  if (top >= height) return;
#pragma unroll 1
  for (int image = 0; image < images; image++) {
    // From shared memory its fields are read where needed; from global memory they would all sit in registers.
    if (threadIdx.x < sizeof(Frame) / 4) ((u32*)&frame)[threadIdx.x] = ((const u32*)&frames[image])[threadIdx.x];
    __syncthreads();
    const u8* source = (frame.layout.components == INTERLEAVED_RGB ? pixels : planes) + frame.source;
    make_tile(tiles[image], chunk, narrowed, row_spans, frame, source, taps, top, left);
    __syncthreads();
  }

  // Lookups go all over the table, which shared memory serves faster than the cache. The chunk is free by now.
  u32* levels = (u32*)chunk;
  if (NORMALIZED) {
    for (int i = threadIdx.x; i < 3 * 256; i += RESAMPLE_THREADS) levels[i] = table[i];
    __syncthreads();
  }

  // In every layout, `i` runs through the tile in the order of the output's addresses.
  const i64 pitch = frames->output_pitch;
  output += LAYOUT == HWCN ? first_image : frames->output;
#pragma unroll 4
  for (u32 i = threadIdx.x; i < GROUP * TILE_ROWS * TILE_ROW_VALUES; i += RESAMPLE_THREADS) {
    const int image = i % GROUP, value = i / GROUP;
    const int pixel = LAYOUT == NCHW ? value % (TILE_ROWS * WARP) : value / 3;
    const int channel = LAYOUT == NCHW ? value / (TILE_ROWS * WARP) : value % 3;
    const int y = top + pixel / WARP, x = left + pixel % WARP;
    if (image >= images || y >= height || x >= width) continue;
    const i64 address = LAYOUT == NHWC   ? y * pitch + (3 * x + channel)
                        : LAYOUT == NCHW ? (channel * height + y) * width + x
                                         : (y * pitch + (3 * x + channel)) * batch + image;
    const int byte = tiles[image][3 * pixel + channel];
    output[address] = NORMALIZED ? levels[256 * channel + byte] : byte;
  }
}
