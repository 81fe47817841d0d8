#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// Inputs: a and b, which broadcast; both real, both Int32 or both Bool. Output: Bool. On Bool, And,
// Or and NotEqual (exclusive or) are the logical operators.
struct Compare final : Op {
  enum class Kind : uint8_t { Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual, And, Or };
  Kind kind = Kind::Equal;

  std::string_view name() const override { return "compare"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override;
};

}  // namespace thimble
