#pragma once

// Convolutions restated as others, which the same kernels run.

#include <vector>

#include "compiler/lower/matrix/convolution.h"

namespace thimble::thumb {

// One column wide, with a window to match: how one-dimensional layers arrive.
bool is_column(const ConvShape& conv);
// Such a layer as one row, which is the same in memory.
Convolution as_row(Convolution conv);

// The ordinary convolutions that make up a transposed one: phase [y, x] computes the outputs whose
// row and column leave those remainders by the strides. Their padding may be negative, and they may
// have no outputs.
std::vector<Convolution> phases_of(const Convolution& transposed);

}  // namespace thimble::thumb
