#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// The same bytes under another shape. It costs no copy.
struct Reshape final : Op {
  Shape shape;

  std::string_view name() const override { return "reshape"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override;
};

}  // namespace thimble
