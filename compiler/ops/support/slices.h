#pragma once

// The slices of a tensor at some indices along one axis. The indices must be in range.

#include <span>
#include <vector>

#include "compiler/ir/array.h"

namespace thimble {

// The offset of each of their elements, in the order of a tensor that holds just them.
std::vector<int64_t> slice_offsets(const Shape& shape, int axis, std::span<const int64_t> indices);

// That tensor. Unlike gathered(), it keeps per-channel scales.
Array take_slices(const Array& array, int axis, std::span<const int64_t> indices);

}  // namespace thimble
