#pragma once

// The fixed-point functions that the integer references share. "Qm.n" has n fractional bits.

#include <cstdint>
#include <span>

#include "compiler/ops/support/multiplier.h"

namespace thimble::fixed_point {

// As Multiplier::from and apply, but a factor or a product that is too large saturates. The two
// agree wherever TFLite Micro does not overflow.
Multiplier multiplier(double factor);
int32_t rescale(int64_t x, const Multiplier& multiplier);

// x / divisor and x / 2^shift, ties away from zero.
int64_t divide_rounding(int64_t x, int64_t divisor);
int64_t shift_rounding(int64_t x, int shift);

// For x > 0; the mantissa is in (2^30, 2^31).
Multiplier reciprocal(int32_t x);
// 1 / sqrt(x) for x > 0, by TFLite Micro's five Newton steps.
Multiplier reciprocal_sqrt(int32_t x);

// Q5.26, at most 0, to Q0.31.
int32_t exp(int32_t x);
// To Q5.26, of a value of at least 1 that has `integer_bits`.
int32_t log(int32_t x, int integer_bits);
// Q4.27 to Q0.31.
int32_t sigmoid(int32_t x);
int32_t tanh(int32_t x);

// A function of 16-bit codes is kept as the ends of this many equal segments.
inline constexpr int kSegments = 512;
int32_t interpolate(std::span<const int16_t> ends, int32_t code);

}  // namespace thimble::fixed_point
