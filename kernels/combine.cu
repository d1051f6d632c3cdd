// A Combine pass: mixes each image with the results of CHAINS chains of effects on it. plan/combines.py has the rule.
//
// In:      `combines`, one for each image; `frames`, which give each its size and offset; `images` and the first
//          CHAINS of `chain_0` to `chain_7`, all uint8 CHW.
// Out:     `results`, likewise.
// Threads: grid y is the image. A block takes as many neighbouring bytes as a tile has, so the grid is `effect`'s.
// Bound:   by memory.

#include "common.cuh"
#include "saturation_hue.cuh"

constexpr int BLOCK_BYTES = 3 * EFFECT_TILE * EFFECT_TILE;

extern "C" __global__ void __launch_bounds__(EFFECT_THREADS)
    combine(const Combine* __restrict__ combines, const Frame* __restrict__ frames, const u8* images, const u8* chain_0,
            const u8* chain_1, const u8* chain_2, const u8* chain_3, const u8* chain_4, const u8* chain_5,
            const u8* chain_6, const u8* chain_7, u8* __restrict__ results) {
  const Combine& own = combines[blockIdx.y];
  const Frame& frame = frames[blockIdx.y];
  const u8* const chains[] = {chain_0, chain_1, chain_2, chain_3, chain_4, chain_5, chain_6, chain_7};
  const i64 first = (i64)blockIdx.x * BLOCK_BYTES;
  const i64 bytes = 3 * frame.axes[0].output_length * frame.axes[1].output_length;
  for (int i = threadIdx.x; i < BLOCK_BYTES && first + i < bytes; i += EFFECT_THREADS) {
    const i64 at = frame.output + first + i;
    int level = images[at];
    float sum = own.own * level;
#pragma unroll
    for (int chain = 0; chain < CHAINS; chain++) {
      if (IN_TURN) level = blend(level, chains[chain][at], own.weights[chain]);
      sum += own.weights[chain] * chains[chain][at];
    }
    results[at] = IN_TURN ? level : blend(level, clamp_byte((int)sum), own.share);
  }
}
