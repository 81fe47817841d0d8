#pragma once

#include "../kernel.h"

namespace thimble {
namespace lanes {

// The sum of each row's products with the vector.
using RowSums = void(const int8_t* weights, const void* vector, int32_t* sums);

}  // namespace lanes
}  // namespace thimble
