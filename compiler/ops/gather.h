#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// Inputs: data and Int32 indices. The output has the indices' axes in place of `axis`
// (index_select, embedding), or with `elementwise` the indices' shape (torch.gather).
struct Gather final : Op {
  int axis = 0;
  bool elementwise = false;
  bool wrap_negative = true;  // else a negative index is out of range

  std::string_view name() const override { return "gather"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override;
};

}  // namespace thimble
