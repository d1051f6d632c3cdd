// Pillow's arithmetic on one pixel. It mixes float32 and float64, and every rounding here is one of its own.

__device__ __forceinline__ int gray(int red, int green, int blue) {
  return (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16;
}

__device__ __forceinline__ int blend(int base, int level, float factor) {
  return (int)min(max(base + factor * (level - base), 0.0f), 255.0f);
}

// Through 8-bit HSV and back.
__device__ __forceinline__ void turn_hue(int (&pixel)[3], int turn) {
  const int red = pixel[0], green = pixel[1], blue = pixel[2];
  const int most = max(red, max(green, blue)), span = most - min(red, min(green, blue));
  if (span == 0) return;
  const int ahead = red == most ? blue : green == most ? red : green;
  const int behind = red == most ? green : green == most ? blue : red;
  const double base = red == most ? 0.0 : green == most ? 2.0 : 4.0;
  const float sixths = base + (float)(most - ahead) / span - (float)(most - behind) / span;
  const double circle = sixths / 6.0 + 1.0;
  const int hue = ((int)((float)(circle - (int)circle) * 255.0) + turn) & 255;
  const float saturation = (int)((float)span / most * 255.0) / 255.0f;

  const int sector = hue * 6 / 255 % 6;
  const float part = hue * 6 % 255 / 255.0f;
  const double drop = sector & 1 ? saturation * part : saturation * (1.0 - part);
  const int least = most * (1.0 - saturation) + 0.5, between = most * (1.0 - drop) + 0.5;
  pixel[0] = sector == 0 || sector == 5 ? most : sector % 3 == 1 ? between : least;
  pixel[1] = sector >= 4 ? least : sector % 3 == 0 ? between : most;
  pixel[2] = sector <= 1 ? least : sector % 3 == 2 ? between : most;
}
