#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace thimble {

// Cross-layer equalization. One scale must serve all channels of a tensor, so a quiet channel gets
// few codes. Where a tensor reaches only weighted layers, through operators that commute with a
// positive factor, each channel is amplified in the weights that make it and attenuated in those
// that read it. The model's outputs stay the same, but that a ReLU6 now cuts a channel off where
// its codes end.
//
// `samples` are inputs for without_state(graph). Tensors marked in `frozen` keep their values.
// Gives the ids of the constants that it changed.
std::vector<TensorId> equalize(Graph& graph, const std::vector<Sample>& samples,
                               const std::vector<bool>& frozen, int threads);

}  // namespace thimble
