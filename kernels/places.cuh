// For kernels with a thread for each pixel of a batch, numbered so that neighbours store side by side in LAYOUT.

struct Place {
  int image, pixel, count, pixels;

  // False for the threads past the batch's end.
  __device__ __forceinline__ bool find() {
    const i64 index = (i64)blockIdx.x * COPY_THREADS + threadIdx.x;
    image = LAYOUT == HWCN ? index % count : index / pixels;
    pixel = LAYOUT == HWCN ? index / count : index % pixels;
    return index < (i64)count * pixels;
  }

  __device__ __forceinline__ i64 address(int channel, int channels = 3) const {
    return LAYOUT == NHWC   ? channels * ((i64)image * pixels + pixel) + channel
           : LAYOUT == NCHW ? (i64)(channels * image + channel) * pixels + pixel
                            : (i64)(channels * pixel + channel) * count + image;
  }
};
