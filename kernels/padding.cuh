// Where padding of this kind takes a pixel from, along one axis. CONSTANT leaves a position outside.

__device__ __forceinline__ int padded(int position, int length, int kind) {
  if (kind == CONSTANT) return position;
  return kind == EDGE ? min(max(position, 0), length - 1) : reflected(position, length, kind == SYMMETRIC);
}
