#pragma once

// Arithmetic on two tensors that broadcast, in portable C++.

#include "fixed_point.h"
#include "walk.h"

namespace thimble {
namespace scalar {

// In the order of the compiler's Binary::Kind.
enum class Arithmetic { Add, Sub, Mul, Div, Minimum, Maximum, SquaredDifference, PRelu };

// An int8 sum or difference as one linear form, which the compiler has checked on every pair.
struct LinearSum {
  int32_t a_weight;
  int32_t b_weight;
  int32_t offset;
  int32_t shift;
  int32_t lowest;
  int32_t highest;

  int32_t operator()(int32_t a, int32_t b) const {
    return clamp((a * a_weight + b * b_weight + offset) >> shift, lowest, highest);
  }
};

// On quantized codes.
template <Arithmetic kKind>
struct Scaled {
  int32_t a_zero_point;
  int32_t b_zero_point;
  int32_t unit;  // a power of two
  int32_t b_sign;
  Multiplier a_factor;
  Multiplier b_factor;
  Multiplier factor;
  OutputStage output;

  int32_t operator()(int32_t a, int32_t b) const {
    return output(centred(a - a_zero_point, b - b_zero_point));
  }

  int32_t centred(int32_t a, int32_t b) const {
    if (kKind == Arithmetic::Mul) {
      return rescale(a * b, factor);
    } else if (kKind == Arithmetic::PRelu) {
      return rescale(a < 0 ? a * b : a, a < 0 ? factor : a_factor);
    } else if (kKind == Arithmetic::Div) {
      if (a == 0) return 0;
      if (b == 0) return (a >> 31) ^ INT32_MAX;
      const int32_t dividend = b < 0 ? -a : a;
      const int32_t spare = __builtin_clrsb(dividend);
      const Multiplier inverse = reciprocal(b < 0 ? -b : b);
      return rescale(requantize(dividend, {inverse.mantissa, spare}),
                     {factor.mantissa, factor.exponent + inverse.exponent - spare});
    } else {
      const int32_t sum = requantize(a * unit, a_factor) + b_sign * requantize(b * unit, b_factor);
      return rescale(kKind == Arithmetic::SquaredDifference ? sum * sum : sum, factor);
    }
  }
};

// On values that stand for themselves: floats, Int32, or the codes of a minimum or maximum.
template <Arithmetic kKind, typename T>
struct Plain {
  T alpha;
  T lowest;
  T highest;

  T operator()(T a, T b) const { return clamp(unclamped(a, b), lowest, highest); }

  // Unsigned integers wrap.
  static float ring(float x) { return x; }
  static uint32_t ring(int32_t x) { return static_cast<uint32_t>(x); }
  static float quotient(float a, float b) { return a / b; }
  static int32_t quotient(int32_t a, int32_t b) {
    return b == 0 ? 0 : b == -1 ? static_cast<int32_t>(0 - ring(a)) : a / b;
  }

  T unclamped(T a, T b) const {
    switch (kKind) {
      case Arithmetic::Add:
        return static_cast<T>(ring(a) + ring(alpha) * ring(b));
      case Arithmetic::Sub:
        return static_cast<T>(ring(a) - ring(alpha) * ring(b));
      case Arithmetic::Mul:
        return static_cast<T>(ring(a) * ring(b));
      case Arithmetic::Div:
        return quotient(a, b);
      case Arithmetic::Minimum:
        return min(a, b);
      case Arithmetic::Maximum:
        return max(a, b);
      case Arithmetic::SquaredDifference:
        return static_cast<T>((ring(a) - ring(b)) * (ring(a) - ring(b)));
      default:
        return a >= 0 ? a : static_cast<T>(ring(a) * ring(b));
    }
  }
};

// On floats with no clamp and an alpha of 1, which would take longer than the arithmetic.
template <Arithmetic kKind>
struct Bare {
  float operator()(float a, float b) const { return Plain<kKind, float>{1, 0, 0}.unclamped(a, b); }
};

template <typename Combine>
struct Binary {
  Walk walk;
  int32_t a_step;  // 0 or 1
  int32_t b_step;
  Combine combine;
};

template <bool kNested, typename Combine, typename A, typename B, typename Out>
inline void binary(const Binary<Combine>& p, const A* a, const B* b, Out* output, Rows rows) {
  // A copy, which stores of bytes cannot alias.
  const Combine combine = p.combine;
  const int32_t a_step = p.a_step;
  const int32_t b_step = p.b_step;
  walk<kNested>(p.walk, rows, [&](int32_t in_a, int32_t in_b, int32_t at, int32_t count) {
    for (const int32_t end = at + count; at != end; ++at, in_a += a_step, in_b += b_step) {
      output[at] = static_cast<Out>(combine(a[in_a], b[in_b]));
    }
  });
}

}  // namespace scalar
}  // namespace thimble
