#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// Softmax of beta * x over the last axis. An optional second input, Bool and broadcast to x, is
// true where an element takes part; the others give 0, and so does a row with none.
struct Softmax final : Op {
  float beta = 1;
  bool log = false;

  std::string_view name() const override { return "softmax"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  std::optional<RowWindow> row_window(Types inputs, size_t input) const override;
};

}  // namespace thimble
