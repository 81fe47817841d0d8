#pragma once

#include <array>

#include "compiler/ir/op.h"
#include "compiler/ops/support/multiplier.h"

namespace thimble {

// An LSTM that TFLite's converter has quantized, in TFLite Micro's arithmetic. Inputs and outputs
// are those of Lstm, but the weights are int8 with a scale for each gate's rows, the bias counts in
// the steps of the input's sums, x and h are both int8 or both int16, and c is int16 with a scale
// that is a power of two.
struct QuantizedLstm final : Op {
  static constexpr int64_t kGates = 4;

  float cell_clip = 0;  // if positive, the bound on c

  struct Scaling {
    // From each gate's two sums to 12 fraction bits.
    std::array<Multiplier, kGates> input, hidden;
    // Of forget gate x c, input gate x candidate, and output gate x tanh(c).
    Multiplier kept, added, output;
    int cell_exponent;  // c * 2^cell_exponent has 12 fraction bits
    int32_t cell_lowest, cell_highest;
  };
  Scaling scaling(Types inputs) const;

  std::string_view name() const override { return "quantized_lstm"; }
  std::string attributes() const override { return fmt::format("cell_clip={}", cell_clip); }
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override {
    return input < 3 ? InputRole::Activation : InputRole::Exact;
  }
  int64_t macs(Types inputs) const override;
};

}  // namespace thimble
