#pragma once

#include <cstdint>

namespace thimble {

// A real factor as mantissa * 2^(exponent - 31), with the mantissa's magnitude in [2^30, 2^31),
// or both zero. The arithmetic is TFLite Micro's.
struct Multiplier {
  int32_t mantissa = 0;
  int exponent = 0;

  static Multiplier from(double factor);

  // For 8-bit layers, rounding twice: (x << max(exponent, 0)) * mantissa >> 31 with ties upward,
  // then the right shift with ties away from zero. The left shift wraps, as on the device.
  int32_t apply(int32_t x) const;

  // For the 64-bit sums of 16-bit layers, rounding once: x * short_mantissa() >> (15 - exponent)
  // with ties upward, saturated to 32 bits.
  int32_t apply_wide(int64_t x) const;
  int32_t short_mantissa() const;

  bool operator==(const Multiplier&) const = default;
};

}  // namespace thimble
