#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// Grows each axis by `before` and `after`, none negative. `value` is quantized like the input.
struct Pad final : Op {
  enum class Mode : uint8_t { Constant, Reflect, Replicate, Circular };
  Mode mode = Mode::Constant;
  std::vector<int64_t> before;
  std::vector<int64_t> after;
  float value = 0;

  // `value` as a scalar like the elements of `type`.
  Array fill(const TensorType& type) const;

  std::string_view name() const override { return "pad"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override;
  std::optional<RowWindow> row_window(Types inputs, size_t input) const override;
};

}  // namespace thimble
