#pragma once

#include <optional>
#include <vector>

#include "compiler/ops/support/builder.h"

namespace thimble::source {

// The three inputs of a convolution or linear layer, from what a file holds. `weights` has the
// output channels on axis 0. An integer `bias` without parameters counts in the steps of the sum.
//
// For a float x, both become floats. For a quantized x, symmetric int8 weights keep their codes,
// and any others are quantized again, by channel.
std::vector<TensorId> weighted_inputs(Builder& b, TensorId x, Array weights,
                                      const std::optional<Array>& bias);

}  // namespace thimble::source
