#pragma once

#include <array>

#include "compiler/ir/op.h"
#include "compiler/ops/support/clamp.h"
#include "compiler/ops/support/multiplier.h"

namespace thimble {

// TFLite's quantized SVDF: F filters over the input, each followed by a filter over its own last M
// results; each of U outputs sums F / U of those. Inputs: x [B, I], history [B, F * M] (oldest
// first, 8 or 16 bits), feature weights [F, I], time weights [F, M] and bias [U].
// Outputs: y [B, U] and the next history.
struct Svdf final : Op {
  Clamp clamp;

  // Into the history, and into y.
  static std::array<Multiplier, 2> multipliers(Types inputs, const TensorType& y);

  std::string_view name() const override { return "svdf"; }
  std::string attributes() const override { return to_string(clamp); }
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override {
    return input < 2 ? InputRole::Activation : InputRole::Exact;
  }
  int64_t macs(Types inputs) const override;
};

}  // namespace thimble
