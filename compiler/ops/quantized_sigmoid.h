#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// TFLite Micro's sigmoid or tanh from int16 to int16 with 15 fraction bits. A Pointwise is closer
// to the exact function, but does not give the same bytes.
struct QuantizedSigmoid final : Op {
  bool tanh = false;

  // (code * factor + half) >> shift is three times the real input, with 12 fraction bits.
  struct Rescale {
    int32_t factor;
    int shift;
  };
  Rescale rescale(const TensorType& input) const;
  // Whether TFLite Micro runs it between these types.
  static bool suits(const TensorType& input, const TensorType& output);

  std::string_view name() const override { return "quantized_sigmoid"; }
  std::string attributes() const override { return tanh ? "tanh" : ""; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  std::optional<RowWindow> row_window(Types /*inputs*/, size_t /*input*/) const override {
    return RowWindow{};
  }
};

}  // namespace thimble
