#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// Converts between the kinds of tensor: real, index and mask. To Float32 means to a real tensor,
// which the quantizer then quantizes like any other. Reals are truncated to Int32; nonzero is true.
struct Cast final : Op {
  DType to = DType::Float32;

  std::string_view name() const override { return "cast"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
};

}  // namespace thimble
