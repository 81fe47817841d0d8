#pragma once

// What the descriptors of kernels that go through a tensor in order share.

#include <algorithm>

#include "compiler/lower/kernel.h"

namespace thimble {

// In elements.
inline int64_t row_size(const TensorType& type) {
  return type.elements() / std::max<int64_t>(row_count(type.shape), 1);
}

// Whether each input with as many bytes as the output is read just where the output is written,
// and not broadcast from another type.
inline bool reads_where_it_writes(const Layer& layer) {
  return std::ranges::all_of(layer.node.inputs, [&](TensorId id) {
    const TensorType& input = layer.graph[id].type;
    return layer.graph[id].constant || input.bytes() != layer.output().bytes() ||
           input.elements() == layer.output().elements();
  });
}

}  // namespace thimble
