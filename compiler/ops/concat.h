#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// Joins its inputs along an axis.
struct Concat final : Op {
  int axis = 0;

  std::string_view name() const override { return "concat"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override;
  std::optional<RowWindow> row_window(Types inputs, size_t input) const override;
};

}  // namespace thimble
