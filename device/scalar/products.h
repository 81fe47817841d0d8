#pragma once

// How the portable matrix kernels sum products and finish a sum, for each type of activation.

#include "../requantize.h"

namespace thimble {
namespace scalar {

// A channel's bias and rescale. For 16 bits the mantissa is the short one.
template <typename Sum>
struct IntegerFinish {
  const Sum* bias;
  const int32_t* mantissas;
  const int8_t* exponents;
  OutputStage output;
  const int8_t* table;  // null, or what to store for each 8-bit code from -128 up
};

template <typename T>
struct Products;

template <>
struct Products<int8_t> {
  using Weight = int8_t;
  using Sum = uint32_t;  // unsigned, so that overflow wraps
  using Finish = IntegerFinish<int32_t>;

  static Sum multiply(int32_t a, int32_t b) { return static_cast<Sum>(a * b); }
  static int8_t finish(const Finish& f, int32_t channel, Sum sum) {
    const auto total = static_cast<int32_t>(sum + static_cast<Sum>(f.bias[channel]));
    const int32_t code = f.output(requantize(total, {f.mantissas[channel], f.exponents[channel]}));
    return f.table != nullptr ? f.table[code + 128] : static_cast<int8_t>(code);
  }
};

template <>
struct Products<int16_t> {
  using Weight = int8_t;
  using Sum = int64_t;
  using Finish = IntegerFinish<int64_t>;

  static Sum multiply(int32_t a, int32_t b) { return static_cast<int32_t>(a * b); }
  static int16_t finish(const Finish& f, int32_t channel, Sum sum) {
    return static_cast<int16_t>(f.output(
        requantize_wide(sum + f.bias[channel], {f.mantissas[channel], f.exponents[channel]})));
  }
};

template <>
struct Products<float> {
  using Weight = float;
  using Sum = float;
  struct Finish {
    const float* bias;
    float factor;
    float lowest;
    float highest;
  };

  static Sum multiply(float a, float b) { return a * b; }
  static float finish(const Finish& f, int32_t channel, Sum sum) {
    return clamp(sum * f.factor + f.bias[channel], f.lowest, f.highest);
  }
};

// The sum of (a[i] - a_zero) * (b[i * b_stride] - b_zero).
template <typename T, typename U>
inline typename Products<T>::Sum dot(const T* a, T a_zero, const U* b, U b_zero, int32_t b_stride,
                                     int32_t count) {
  typename Products<T>::Sum sum = 0;
  for (int32_t i = 0; i < count; ++i)
    sum += Products<T>::multiply(a[i] - a_zero, b[i * b_stride] - b_zero);
  return sum;
}

}  // namespace scalar
}  // namespace thimble
