#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/ir/observer.h"

namespace thimble {

// A type that the source model gives a tensor.
struct Pin {
  TensorType type;
  // The model only rounds the tensor to this type before anything reads it.
  bool implied = false;
};

// The source graph, with its ids, ready to be given types.
struct Prepared {
  // Each FakeQuantize and Convert has become a Pointwise that requantizes.
  Graph graph;
  std::vector<std::optional<Pin>> pins;  // by tensor
};

// Refuses weights that hold NaN or infinity. Weights in an integer form that no kernel takes become
// float again, with a warning.
Prepared prepare(const Graph& source, const Observer& observer);

// Whether the node only carries its input over to its output's type.
bool is_requantize(const Node& node);

// A real tensor that is computed, or given, at run time.
inline bool is_activation(const Tensor& tensor) {
  return tensor.type.is_real() && !tensor.constant;
}

}  // namespace thimble
