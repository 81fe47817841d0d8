#pragma once

// Operators on signals: phases, running sums, and TFLite Micro's audio front end.

#include "compiler/lower/elementwise.h"

namespace thimble {

Lowering lower_angle(const Layer& layer);
KernelList cumulative_sum_kernels();
Lowering lower_signal(const Layer& layer);

}  // namespace thimble
