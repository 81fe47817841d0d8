#pragma once

#include "compiler/lower/kernel.h"

namespace thimble::helium {

Lowering lower_batch_matmul(const Layer& layer);

}  // namespace thimble::helium
