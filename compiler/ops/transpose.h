#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// Axis i of the output is axis permutation[i] of the input.
struct Transpose final : Op {
  Permutation permutation;

  std::string_view name() const override { return "transpose"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override;
};

// The same move of bytes, without axes of extent 1 and with axes that stay together joined: the
// input's shape, and the permutation. At most one axis is left of a move that changes nothing.
std::pair<Shape, Permutation> fewest_axes(const Shape& shape, const Permutation& permutation);

}  // namespace thimble
