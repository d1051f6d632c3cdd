// For each output row and column: which source pixels it weighs, and by how much.
//
// Crops, padding, flips and orientation all end here; `resample` knows only taps. The weights are Pillow's:
// computed in float64, step for step in its order, and rounded to 22 bits. Fused multiply-adds would round
// differently, so this is compiled without them.
//
// In:      the two axes of each frame. FILTER is the pass's filter, or -1 if each image has bilinear or bicubic.
// Out:     `taps`, for each axis of length n: n starts, n counts, then n weights for each tap. Starts and ends
//          rise or fall steadily, also through padding, which has zero weights. If FILLED, the last tap's
//          place has the sum of all weights, with those of the padding.
// Threads: grid y is the image, grid z the axis, and a thread takes one output position.
// Bound:   by float64 division; it is the shortest of the kernels.

#include "common.cuh"
#include "filters.cuh"

// Pillow walks there in steps, and their rounding decides ties.
__device__ __forceinline__ int nearest(double scale, int position) {
  double source = scale * 0.5;
  for (int i = 0; i < position; i++) source += scale;
  return (int)source;
}

extern "C" __global__ void __launch_bounds__(TAPS_THREADS)
    resize_taps(const Frame* __restrict__ frames, int* __restrict__ taps) {
  const Axis axis = frames[blockIdx.y].axes[blockIdx.z];
  const int output = blockIdx.x * TAPS_THREADS + threadIdx.x, length = axis.output_length;
  if (output >= length) return;
  taps += frames[blockIdx.y].taps[blockIdx.z] + output;
  int* const all_weights = taps + (i64)(1 + axis.max_taps) * length;
  if (FILLED) *all_weights = 1 << WEIGHT_BITS;
  if (axis.output_high == 0) {
    taps[0] = taps[length] = 0;
    return;
  }

  const int shown = min(max(output, axis.output_low), axis.output_high - 1);
  const int position = axis.output_start + axis.output_step * shown;
  const int kind = FILTER >= 0 ? FILTER : axis.filter == BILINEAR ? BILINEAR : BICUBIC;
  const bool resized = axis.source_length != axis.resized_length, weighted = resized && kind != NEAREST;
  const double scale = (double)axis.source_length / axis.resized_length, stretch = scale < 1 ? 1 : scale;
  const double centre = (position + 0.5) * scale, shrink = 1 / stretch;
  int first = resized && !weighted ? nearest(scale, position) : position, end = first + 1;
  double total = 0;
  if (weighted) {
    first = max((int)(centre - support(kind) * stretch + 0.5), 0);
    end = min((int)(centre + support(kind) * stretch + 0.5), axis.source_length);
    for (int i = first; i < end; i++) total += filter(kind, (i - centre + 0.5) * shrink);
  }

  const auto fixed = [&](int pixel) {
    const double weight = weighted ? filter(kind, (pixel - centre + 0.5) * shrink) / total : 1;
    return (int)((weight < 0 ? -0.5 : 0.5) + weight * (1 << WEIGHT_BITS));
  };
  if (FILLED) {
    int sum = 0;
    for (int i = first; i < end; i++) sum += fixed(i);
    *all_weights = sum;
  }

  // Black pixels count towards the total, but need no tap.
  first = min(max(first, axis.source_low), axis.source_high);
  end = min(max(end, axis.source_low), axis.source_high);
  const bool mirrored = axis.source_step < 0;
  taps[0] = mirrored ? axis.source_start + 1 - end : axis.source_start + first;
  taps[length] = end - first;
  for (int i = first; i < end; i++) {
    const int weight = fixed(i);
    taps[(i64)(2 + (mirrored ? end - 1 - i : i - first)) * length] = shown == output ? weight : 0;
  }
}
