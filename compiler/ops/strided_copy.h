#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// Output element (i0, i1, ...) is input element start + i0 * strides[0] + ..., counted in elements:
// a slice, flip, expand, repeat or unfold. Strides may be zero or negative.
struct StridedCopy final : Op {
  Shape shape;
  std::vector<int64_t> strides;
  int64_t start = 0;

  std::string_view name() const override { return "strided_copy"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override;
  std::optional<RowWindow> row_window(Types inputs, size_t input) const override;
};

}  // namespace thimble
