#pragma once

#include "compiler/lower/kernel.h"

namespace thimble::armv6m {

Lowering lower_conv(const Layer& layer);
Lowering lower_transposed_conv(const Layer& layer);
Lowering lower_matvec(const Layer& layer);
Lowering lower_matmul(const Layer& layer);
Lowering lower_depthwise(const Layer& layer);
Lowering lower_depthwise_1d(const Layer& layer);

}  // namespace thimble::armv6m
