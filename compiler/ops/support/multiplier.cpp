#include "compiler/ops/support/multiplier.h"

#include <gemmlowp/fixedpoint/fixedpoint.h>

#include <algorithm>
#include <cmath>

#include "compiler/ir/error.h"

namespace thimble {

Multiplier Multiplier::from(double factor) {
  if (!(std::abs(factor) < 0x1p30)) {
    user_error("its scales ask for a rescale by {:g}, which 32-bit integers cannot do", factor);
  }
  int exponent = 0;
  auto mantissa = static_cast<int64_t>(std::round(std::frexp(factor, &exponent) * 0x1p31));
  if (std::abs(mantissa) == int64_t{1} << 31) {
    mantissa /= 2;
    ++exponent;
  }
  if (exponent < -31) return {};
  return {static_cast<int32_t>(mantissa), exponent};
}

int32_t Multiplier::apply(int32_t x) const {
  const auto shifted = static_cast<int32_t>(static_cast<uint32_t>(x) << std::max(exponent, 0));
  return gemmlowp::RoundingDivideByPOT(
      gemmlowp::SaturatingRoundingDoublingHighMul(shifted, mantissa), std::max(-exponent, 0));
}

int32_t Multiplier::short_mantissa() const {
  return mantissa < 0x7FFF0000 ? (mantissa + (1 << 15)) >> 16 : 0x7FFF;
}

int32_t Multiplier::apply_wide(int64_t x) const {
  const int shift = 15 - exponent;
  THIMBLE_ASSERT(shift >= 1);
  const __int128 scaled = (__int128{x} * short_mantissa() + (int64_t{1} << (shift - 1))) >> shift;
  return static_cast<int32_t>(std::clamp<__int128>(scaled, INT32_MIN, INT32_MAX));
}

}  // namespace thimble
