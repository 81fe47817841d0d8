#pragma once

// Conversions between codes of two scales, indices, truth values and floats.

#include "../kernel.h"

namespace thimble {
namespace scalar {

struct Rescale {
  int32_t row_size;
  int32_t input_zero_point;
  int32_t mantissa;
  int64_t rounding;
  int32_t shift;
  int32_t output_zero_point;
  int32_t lowest;
  int32_t highest;
};

template <typename From, typename To>
inline void rescale(const Rescale& p, const From* input, To* output, Rows rows) {
  const int32_t count = (rows.end - rows.begin) * p.row_size;
  for (int32_t i = 0; i < count; ++i) {
    const int32_t centred = input[i] - p.input_zero_point;
    const auto bits = static_cast<uint32_t>(centred);
    const int64_t magnitude =
        (int64_t{centred < 0 ? 0 - bits : bits} * p.mantissa + p.rounding) >> p.shift;
    // A truth value has no sign.
    const int64_t value = centred < 0 && p.lowest < 0 ? -magnitude : magnitude;
    output[i] = static_cast<To>(clamp<int64_t>(value + p.output_zero_point, p.lowest, p.highest));
  }
}

// Of the side that is not float.
struct FloatConversion {
  int32_t row_size;
  float scale;
  int32_t zero_point;
};

template <typename From>
inline void dequantize(const FloatConversion& p, const From* input, float* output, Rows rows) {
  const float scale = p.scale;
  const int32_t zero_point = p.zero_point;
  const From* const end = input + (rows.end - rows.begin) * p.row_size;
#pragma GCC unroll 4
  while (input != end) *output++ = scale * static_cast<float>(*input++ - zero_point);
}

// Toward zero, saturated; NaN gives 0.
inline int32_t truncated(float real) {
  if (real >= 2147483648.0F) return INT32_MAX;
  if (real > -2147483648.0F) return static_cast<int32_t>(real);
  return real < 0 ? INT32_MIN : 0;
}

// real / scale, with ties away from zero, as far as a code can tell.
__attribute__((noinline)) inline int32_t rounded_quotient(float real, float scale) {
  const int32_t halves = clamp<int32_t>(truncated(real / scale * 2), -(1 << 18), 1 << 18);
  return halves - halves / 2;
}

// A product stands in for the division, unless it is next to a tie. It has so many bits of fraction
// that, wherever the code does not saturate, it is less than two of its units from the quotient.
template <typename Code>
inline void quantize(const FloatConversion& p, const float* input, Code* output, Rows rows) {
  static_assert(sizeof(Code) <= 2, "codes have 8 or 16 bits");
  constexpr int32_t kHighest = sizeof(Code) == 1 ? INT8_MAX : INT16_MAX;
  constexpr int32_t kBits = sizeof(Code) == 1 ? 12 : 5;
  constexpr int32_t kUnit = 1 << kBits;
  const float factor = kUnit / p.scale;
  // With the 1, the fractions within a unit of a tie are among the four lowest, as is the 0 that
  // stands for NaN and for what no integer holds.
  const int32_t offset = p.zero_point * kUnit + kUnit / 2 + 1;
  for (const float* const end = input + (rows.end - rows.begin) * p.row_size; input != end;
       ++input) {
    const float product = *input * factor;
    int32_t fixed = __builtin_fabsf(product) < 1e9F ? static_cast<int32_t>(product) + offset : 0;
    if (__builtin_expect((fixed & (kUnit - 4)) == 0, 0))
      fixed = (rounded_quotient(*input, p.scale) + p.zero_point) * kUnit;
    *output++ = static_cast<Code>(clamp<int32_t>(fixed >> kBits, -kHighest - 1, kHighest));
  }
}

// Indices are truncated; nonzero is true.
template <typename To>
inline void from_float(const FloatConversion& p, const float* input, To* output, Rows rows) {
  const int32_t count = (rows.end - rows.begin) * p.row_size;
  for (int32_t i = 0; i < count; ++i)
    output[i] = static_cast<To>(sizeof(To) == 1 ? input[i] != 0 : truncated(input[i]));
}

}  // namespace scalar
}  // namespace thimble
