#pragma once

// Functions of one quantized tensor, in portable C++.

#include "fixed_point.h"

namespace thimble::scalar {

template <typename Out>
struct Table {
  const Out* results;  // for the codes from -128 up

  int32_t operator()(int32_t code) const { return results[code + 128]; }
};

// An 8-bit result is kept with 8 fractional bits.
template <typename Out>
struct Segments {
  const int16_t* ends;

  int32_t operator()(int32_t code) const {
    return sizeof(Out) == 1 ? (interpolate(ends, code) + 128) >> 8 : interpolate(ends, code);
  }
};

// TFLite Micro's 16-bit sigmoid and tanh, which are one curve.
template <bool kTanh>
struct WideSigmoid {
  const int32_t* curve;  // 2^16 * sigmoid(i / 24)
  int32_t multiplier;
  int32_t shift;

  int32_t operator()(int32_t code) const {
    constexpr int32_t kBits = kTanh ? 8 : 9;
    const int32_t x =
        (code * multiplier + static_cast<int32_t>(uint32_t{1} << shift >> 1)) >> shift;
    const int32_t position = x < 0 ? -x : x;
    int32_t magnitude = kTanh ? INT16_MAX : INT16_MAX - (1 << 14);
    if (const int32_t i = position >> kBits; i < 255) {
      const int32_t height =
          ((curve[i] - (1 << 15)) << kBits) + (position - (i << kBits)) * (curve[i + 1] - curve[i]);
      magnitude = shift_right_rounding(height, kTanh ? 8 : 10);
    }
    return (kTanh ? 0 : 1 << 14) + (x < 0 ? -magnitude : magnitude);
  }
};

// Two half-lines that meet at zero.
struct Ramp {
  int32_t zero_point;
  Multiplier positive;
  Multiplier negative;
  int32_t negative_sign;
  OutputStage output;

  int32_t operator()(int32_t code) const {
    const int32_t x = code - zero_point;
    const int32_t value = rescale(x, x < 0 ? negative : positive);
    return output(x < 0 ? negative_sign * value : value);
  }
};

template <typename Function>
struct Pointwise {
  int32_t row_size;
  Function function;
};

template <typename Function, typename In, typename Out>
inline void pointwise(const Pointwise<Function>& p, const In* input, Out* output, Rows rows) {
  const Function function = p.function;
  const In* end = input + (rows.end - rows.begin) * p.row_size;
  while (input != end) *output++ = static_cast<Out>(function(*input++));
}

}  // namespace thimble::scalar
