// Pillow's resampling filters, in float64.

// sin(pi x) for x from 0 to 3, by its series, since CUDA's sin and the host's do not round alike.
__device__ __forceinline__ double sin_pi(double x) {
  const int turns = (int)(x + 0.5);
  const double angle = (x - turns) * 3.141592653589793;
  double sum = 1;
#pragma unroll
  for (int n = 22; n > 0; n -= 2) sum = 1 - sum * (angle * angle) * (1.0 / (n * (n + 1)));
  return turns % 2 ? -angle * sum : angle * sum;
}

__device__ __forceinline__ double sinc(double x) { return x == 0 ? 1 : sin_pi(x) / (x * 3.141592653589793); }

__device__ __forceinline__ double support(int kind) { return kind == BOX ? 0.5 : kind == HAMMING ? 1 : kind; }

__device__ __forceinline__ double filter(int kind, double distance) {
  const double x = distance < 0 ? -distance : distance;
  if (kind == BILINEAR) return x < 1 ? 1 - x : 0;
  if (kind == LANCZOS) return x < 3 ? sinc(x) * sinc(x / 3) : 0;
  if (kind == BOX) return distance > -0.5 && distance <= 0.5;
  // Pillow has these two constants in float32.
  if (kind == HAMMING) return x == 0 ? 1 : x < 1 ? sinc(x) * (0.54f + 0.46f * sin_pi(x + 0.5)) : 0;
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}
