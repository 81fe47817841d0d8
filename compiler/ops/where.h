#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// Inputs: a Bool condition, the value where it holds and the value elsewhere. All three broadcast.
struct Where final : Op {
  std::string_view name() const override { return "where"; }

  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override;
};

}  // namespace thimble
