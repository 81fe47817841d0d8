#pragma once

// The structs of device/requantize.h, as parameters.

#include "compiler/lower/value.h"
#include "compiler/ops/support/clamp.h"
#include "compiler/ops/support/multiplier.h"

namespace thimble {

inline Fields multiplier_fields(const Multiplier& multiplier) {
  return {{"mantissa", multiplier.mantissa}, {"exponent", multiplier.exponent}};
}

inline Fields output_stage_fields(int32_t zero_point, CodeRange clamp) {
  return {{"zero_point", zero_point}, {"lowest", clamp.lowest}, {"highest", clamp.highest}};
}

}  // namespace thimble
