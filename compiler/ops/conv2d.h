#pragma once

#include "compiler/ir/op.h"
#include "compiler/ops/support/clamp.h"
#include "compiler/ops/support/window.h"

namespace thimble {

// Inputs: x [N, H, W, C], weights [O, kH, kW, C / groups], bias [O]. Output: [N, H', W', O].
// It is depthwise when groups == C. The window's size is that of the weights.
struct Conv2d final : Op {
  Window window;
  int64_t groups = 1;
  Clamp clamp;

  std::string_view name() const override { return "conv2d"; }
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
