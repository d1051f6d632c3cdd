// Copies chosen rows of an array that stays on the device.
//
// In:      `array`, whose rows are `width` Elements long; `rows`.
// Out:     `output`, the chosen rows one after another.
// Threads: grid y is the row, and a thread takes an Element at a time. Elements are as wide as a row's size allows.
// Bound:   by memory.

#include "common.cuh"

extern "C" __global__ void __launch_bounds__(COPY_THREADS)
    gather(const Element* __restrict__ array, const i64* __restrict__ rows, i64 width, Element* __restrict__ output) {
  const Element* source = array + rows[blockIdx.y] * width;
  Element* target = output + blockIdx.y * width;
  for (i64 index = blockIdx.x * COPY_THREADS + threadIdx.x; index < width; index += gridDim.x * COPY_THREADS)
    target[index] = source[index];
}
