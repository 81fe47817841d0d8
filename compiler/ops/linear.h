#pragma once

#include "compiler/ir/op.h"
#include "compiler/ops/support/clamp.h"

namespace thimble {

// Inputs: x [..., K], weights [O, K], bias [O]. Output: [..., O].
struct Linear final : Op {
  Clamp clamp;

  std::string_view name() const override { return "linear"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  std::optional<std::string> integer_obstacle(Types inputs,
                                              const std::vector<bool>& constant) const override;
  InputRole role(size_t input) const override;
  std::optional<RowWindow> row_window(Types inputs, size_t input) const override;
  int64_t macs(Types inputs) const override;
};

}  // namespace thimble
