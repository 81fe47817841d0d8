#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// Inputs: data and updates. Output: data, with update (i0, i1, ...) written to element
// start + i0 * strides[0] + ...: a write through a view.
struct StridedUpdate final : Op {
  std::vector<int64_t> strides;
  int64_t start = 0;

  std::string_view name() const override { return "strided_update"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override;
};

}  // namespace thimble
