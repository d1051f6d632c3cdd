// SplitMix64, as in rng.py.

__device__ __forceinline__ u64 hash(u64 key, u64 counter) {
  u64 bits = key + (counter + 1) * 0x9E3779B97F4A7C15ull;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
  return bits ^ bits >> 31;
}
