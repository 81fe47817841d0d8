#pragma once

// What the tuned kernels do with a layer that runs in float. They need Helium with a floating-point
// unit.

#include "compiler/lower/arithmetic/families.h"
#include "compiler/ops/binary.h"

namespace thimble::arithmetic {

// From codes to floats, or back.
Lowering convert_in_vectors(const Layer& layer);
Lowering float_function_in_vectors(const Layer& layer);
// The body of a lanes::Map for all but a division. With `swapped`, the routine gets b first.
lanes::Body float_binary_body(const Binary& op, bool swapped);

// As softmax_by_passes().
Lowering float_softmax_by_passes(const Layer& layer, InstructionSet set, const lanes::Stream& mask,
                                 int64_t lines_together);
// A layer or RMS norm whose weight and bias are constants.
Kernel float_norm_by_lines(const Layer& layer);

}  // namespace thimble::arithmetic
