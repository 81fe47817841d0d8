#pragma once

#include "compiler/lower/arithmetic/lanes/loop.h"

namespace thimble::arithmetic {

// The lanes::Map of an int8 product that loads, centres and stores eight elements at a time, and
// widens only in between. Nothing unless the layer is such a product, of whole vectors of both
// operands, at an ordinary scale.
std::optional<Routine> narrow_product(const Layer& layer, InstructionSet set,
                                      const lanes::LoopShape& shape);

}  // namespace thimble::arithmetic
