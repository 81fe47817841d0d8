#pragma once

// Each kernel comes without Kernel::function, which depends on how it is called.

#include "compiler/lower/matrix/helium/sweep.h"

namespace thimble::helium {

// Where every window is contiguous in the input: linear, pointwise and 1-D layers.
Lowering direct_convolution(const PlacedConvolution& conv);
// Any convolution.
Lowering staged_convolution(const PlacedConvolution& conv);
Lowering depthwise_convolution(const PlacedConvolution& conv);

}  // namespace thimble::helium
