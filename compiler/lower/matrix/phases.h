#pragma once

// The outputs of a transposed convolution whose row and column leave the same remainders by the
// strides all meet the same taps. So they are those of an ordinary convolution, a phase, which
// multiplies no inserted zero.

#include "compiler/lower/matrix/convolution.h"

namespace thimble {

// The phase of these remainders. Its padding may be negative, and it may have no outputs.
Convolution phase_of(const Convolution& transposed, int64_t row, int64_t column);

}  // namespace thimble
