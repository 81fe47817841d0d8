#pragma once

#include "compiler/lower/kernel.h"

namespace thimble::dsp {

Lowering lower_conv(const Layer& layer);
Lowering lower_matmul(const Layer& layer);
Lowering lower_depthwise(const Layer& layer);
Lowering lower_depthwise_1d(const Layer& layer);
Lowering lower_transposed_conv(const Layer& layer);

inline Refusal sums_too_wide() {
  return {"needs a 16-bit layer's sums and rescale to fit 32 bits"};
}

}  // namespace thimble::dsp
