#pragma once

#include "compiler/lower/matrix/helium/sweep.h"

namespace thimble::helium {

// A convolution's kernel comes without its function and its row mode, so that it can also be one
// phase of a transposed convolution.

// Where every window is contiguous in the input: linear, pointwise and 1-D layers.
Lowering direct_convolution(const PlacedConvolution& conv);
// Any convolution.
Lowering staged_convolution(const PlacedConvolution& conv);
Lowering depthwise_convolution(const PlacedConvolution& conv);

Lowering lower_batch_matmul(const Layer& layer);

}  // namespace thimble::helium
