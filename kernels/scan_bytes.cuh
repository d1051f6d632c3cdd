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

// Bit i says whether byte i is 0xFF. Adding 1 carries into a byte's top bit, and a product gathers those.
__device__ __forceinline__ u32 full_bytes(u32 first, u32 second, u32 third, u32 fourth) {
  const u32 words[4] = {fourth, third, second, first};
  u32 mask = 0;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const u32 tops = ((words[i] & 0x7f7f7f7f) + 0x01010101) & words[i] & 0x80808080;
    mask = __funnelshift_l(tops * 0x00204081, mask, 4);
  }
  return mask;
}

// The 16 bytes at the aligned `position`, of which those from `start` to `end` count.
__device__ __forceinline__ ScanBytes read_scan_bytes(const u8* file, int position, int start, int end) {
  if (position >= end) return {{0, 0, 0, 0}, 0, 0, 0};
  const u8* own = file + position;
  const uint4 loaded = *(const uint4*)own;
  ScanBytes bytes = {{loaded.x, loaded.y, loaded.z, loaded.w}, 0, 0, 0};
  const u32 full = full_bytes(loaded.x, loaded.y, loaded.z, loaded.w);
  const u32 zero = full_bytes(~loaded.x, ~loaded.y, ~loaded.z, ~loaded.w);

  const u32 after_full = full << 1 | (own[-1] == 0xff);
  const u32 before_zero = zero >> 1 | (full >> (VECTOR - 1) && own[VECTOR] == 0) << (VECTOR - 1);
  const u32 inside = first_bytes(end - position) & ~first_bytes(start - position);
  bytes.data = inside & ((full & before_zero) | (~full & ~after_full));
#pragma unroll 1
  for (u32 markers = inside & after_full & ~(full | zero); markers; markers &= markers - 1) {
    const int i = __ffs(markers) - 1, restarts = (own[i] & 0xf8) == 0xd0;
    bytes.restart |= restarts << i, bytes.end |= !restarts << i;
  }
  return bytes;
}

// Sections start at aligned positions, so the first one may begin a little before the scan.
__device__ __forceinline__ int section_start(const Scan& scan, int section) {
  return scan.header.scan_start / VECTOR * VECTOR + section * SECTION_BYTES;
}
