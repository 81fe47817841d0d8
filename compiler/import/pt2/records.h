#pragma once

// What the file records of a tensor: its type, and how PyTorch's memory holds it.

#include "compiler/import/pt2/call.h"

namespace thimble::pt2 {

TensorType recorded_type(const Context& context, const std::string& tensor);

// The axes in the order of PyTorch's memory, if that is channels_last and it makes a difference.
Permutation memory_order(const Symbols& symbols, const TensorMeta& meta);

// Whether the two visit the same offsets in the same order.
bool lie_alike(const Symbols& symbols, const TensorMeta& a, const TensorMeta& b);

}  // namespace thimble::pt2
