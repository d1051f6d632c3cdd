// What each byte of a scan is: data, a restart marker, the marker that ends the scan, or none of these.

#include "common.cuh"

constexpr int VECTOR = 16;

// The bits below `count`, which may be any number.
__device__ __forceinline__ u32 first_bytes(int count) { return (1u << min(max(count, 0), VECTOR)) - 1; }

// Bit i of each mask describes byte i.
struct ScanBytes {
  u32 words[4];
  u32 data, restart, end;
};

// The 16 bytes at the aligned `position`, of which those from `start` to `end` count.
__device__ __forceinline__ ScanBytes read_scan_bytes(const u8* file, int position, int start, int end) {
  if (position >= end) return {{0, 0, 0, 0}, 0, 0, 0};
  const uint4 loaded = *(const uint4*)(file + position);
  ScanBytes bytes = {{loaded.x, loaded.y, loaded.z, loaded.w}, 0, 0, 0};
  u32 full = 0, zero = 0, restart = 0;
#pragma unroll
  for (int i = 0; i < VECTOR; i++) {
    const int byte = byte_of(bytes.words[i / 4], i % 4);
    full |= (byte == 0xff) << i, zero |= (byte == 0) << i, restart |= ((byte & 0xf8) == 0xd0) << i;
  }

  const u32 after_full = full << 1 | (file[position - 1] == 0xff);
  const u32 before_zero = zero >> 1 | (full >> (VECTOR - 1) && file[position + VECTOR] == 0) << (VECTOR - 1);
  const u32 inside = first_bytes(end - position) & ~first_bytes(start - position);
  bytes.data = inside & ((full & before_zero) | (~full & ~after_full));
  bytes.restart = inside & after_full & restart;
  bytes.end = inside & after_full & ~(full | zero | restart);
  return bytes;
}

// Sections start at aligned positions, so the first one may begin a little before the scan.
__device__ __forceinline__ int section_start(const Scan& scan, int section) {
  return scan.header.scan_start / VECTOR * VECTOR + section * SECTION_BYTES;
}
