#pragma once

#include <array>
#include <optional>

#include "compiler/ir/op.h"

namespace thimble {

// Inputs: a and b, which broadcast; both real, both Int32 or both Bool. Output: Bool. On Bool, And,
// Or and NotEqual (exclusive or) are the logical operators.
struct Compare final : Op {
  enum class Kind : uint8_t { Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual, And, Or };
  Kind kind = Kind::Equal;
  // b is a float constant that the quantizer leaves alone, so that no rounding moves it.
  bool exact_constant = false;

  // The kind that gives the same result with a and b exchanged.
  static Kind mirrored(Kind kind);

  // In integers, each side is compared as (element - zero_point) * weight.
  struct Scaling {
    int32_t zero_point = 0;
    int32_t weight = 1;
  };
  static std::array<Scaling, 2> scalings(const TensorType& a, const TensorType& b);
  // The Int32 elements that stand for an exact constant: halves of a's step.
  Array half_steps(const TensorType& a, const Array& b) const;
  // The first finite element of an exact constant for which all of a's codes give the same result.
  std::optional<float> unreachable_threshold(const TensorType& a, const Array& b) const;

  std::string_view name() const override { return "compare"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override;
};

}  // namespace thimble
