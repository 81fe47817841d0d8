#pragma once

// gemmlowp's assertions would need the C library's I/O.
#define NDEBUG
#include <fixedpoint/fixedpoint.h>

#include "support.h"

inline void arm_softmax_s8(const int8_t* input, int32_t count, int32_t depth, int32_t multiplier,
                           int32_t shift, int32_t least_difference, int8_t* output) {
  using namespace stand_in;
  using Fraction = gemmlowp::FixedPoint<int32_t, 0>;
  if (shift < 0 || depth >= 512 || least_difference > 0) __builtin_trap();
  for (; count > 0; --count, input += depth, output += depth) {
    int32_t greatest = INT8_MIN;
    for (int32_t i = 0; i < depth; ++i) greatest = larger(greatest, input[i]);
    const auto power = [&](int32_t i) {
      if (input[i] - greatest < least_difference) return Fraction::Zero();
      return gemmlowp::exp_on_negative_values(gemmlowp::FixedPoint<int32_t, 5>::FromRaw(
          rescale(input[i] - greatest, multiplier, shift)));
    };
    uint32_t sum = 0;
    for (int32_t i = 0; i < depth; ++i) sum += gemmlowp::Rescale<12>(power(i)).raw();
    const int zeros = __builtin_clz(sum);
    const Fraction inverse = gemmlowp::one_over_one_plus_x_for_x_in_0_1(
        Fraction::FromRaw(static_cast<int32_t>((sum << zeros) & INT32_MAX)));
    for (int32_t i = 0; i < depth; ++i) {
      const int32_t code = gemmlowp::RoundingDivideByPOT((inverse * power(i)).raw(), 35 - zeros);
      output[i] = limit(code + INT8_MIN, {INT8_MIN, INT8_MAX});
    }
  }
}
