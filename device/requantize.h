#pragma once

// TFLite Micro's fixed-point rescaling, in portable C++.

#include "kernel.h"

namespace thimble {

// The factor mantissa * 2^(exponent - 31).
struct Multiplier {
  int32_t mantissa;
  int32_t exponent;
};

// a * b / 2^31, ties upward. One of the two is never INT32_MIN.
inline int32_t multiply_high(int32_t a, int32_t b) {
#if defined(__thumb__) && !defined(__thumb2__)
  // Without a long multiply, four short products cost less than the library's 64-bit one.
  const int32_t a_high = a >> 16;
  const int32_t b_high = b >> 16;
  const int32_t a_low = a & 0xFFFF;
  const int32_t b_low = b & 0xFFFF;
  const uint32_t low = static_cast<uint32_t>(a_low) * static_cast<uint32_t>(b_low);
  const int32_t first = a_high * b_low + static_cast<int32_t>(low >> 16);
  const int32_t second = a_low * b_high + (first & 0x7FFF) + (1 << 14);
  return static_cast<int32_t>(static_cast<uint32_t>(a_high * b_high) * 2 +
                              static_cast<uint32_t>((first >> 15) + (second >> 15)));
#else
  return static_cast<int32_t>((int64_t{a} * b + (1 << 30)) >> 31);
#endif
}

// x / 2^shift, ties away from zero, for a shift of 0 to 31.
inline int32_t shift_right_rounding(int32_t x, int32_t shift) {
  const auto mask = static_cast<int32_t>((uint32_t{1} << shift) - 1);
  return (x >> shift) + ((x & mask) > (mask >> 1) + (x < 0 ? 1 : 0) ? 1 : 0);
}

inline int32_t requantize(int32_t x, Multiplier multiplier) {
  if (multiplier.exponent > 0) {
    const auto shifted = static_cast<int32_t>(static_cast<uint32_t>(x) << multiplier.exponent);
    return multiply_high(shifted, multiplier.mantissa);
  }
  return shift_right_rounding(multiply_high(x, multiplier.mantissa), -multiplier.exponent);
}

// For the sums of 16-bit layers, which are below 2^47. The mantissa is the 16-bit short one.
inline int32_t requantize_wide(int64_t x, Multiplier multiplier) {
  const int64_t halves = (x * multiplier.mantissa) >> (14 - multiplier.exponent);
  return static_cast<int32_t>(clamp<int64_t>((halves + 1) >> 1, INT32_MIN, INT32_MAX));
}

// The last steps of a layer: the output's zero point, then its clamp.
struct OutputStage {
  int32_t zero_point;
  int32_t lowest;
  int32_t highest;

  int32_t operator()(int32_t value) const {
    return clamp(value, lowest - zero_point, highest - zero_point) + zero_point;
  }
};

}  // namespace thimble
