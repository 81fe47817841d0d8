#pragma once

#include "compiler/ir/op.h"
#include "compiler/ops/support/clamp.h"

namespace thimble {

// Inputs: a and b, which broadcast; both real, or both Int32. Add and Sub compute a + alpha * b and
// a - alpha * b. PRelu is a where a >= 0, else a * b. Minimum and Maximum share parameters.
struct Binary final : Op {
  enum class Kind : uint8_t { Add, Sub, Mul, Div, Minimum, Maximum, SquaredDifference, PRelu };
  Kind kind = Kind::Add;
  float alpha = 1;
  Clamp clamp;

  std::string_view name() const override { return "binary"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override;
  std::optional<RowWindow> row_window(Types inputs, size_t input) const override;
};

}  // namespace thimble
