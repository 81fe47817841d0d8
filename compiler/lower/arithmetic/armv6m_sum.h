#pragma once

#include <string>

#include "compiler/lower/arithmetic/linear_sum.h"

namespace thimble::arithmetic {

// The text of a lanes::Map for Armv6-M, whose operands both step.
std::string armv6m_sum(const LinearSum& sum, CodeRange clamp);

}  // namespace thimble::arithmetic
