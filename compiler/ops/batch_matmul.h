#pragma once

#include "compiler/ir/op.h"
#include "compiler/ops/support/clamp.h"
#include "compiler/ops/support/multiplier.h"

namespace thimble {

// Inputs: a [B, M, K] and b [B, N, K], or [B, K, N] unless `b_transposed`. Either B may be 1.
// Output: [B, M, N] = alpha * a x b. Both inputs have a zero point, and either may be constant.
struct BatchMatmul final : Op {
  bool b_transposed = true;
  float alpha = 1;
  Clamp clamp;

  Multiplier multiplier(const TensorType& a, const TensorType& b, const TensorType& output) const;

  std::string_view name() const override { return "batch_matmul"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  int64_t macs(Types inputs) const override;
};

}  // namespace thimble
