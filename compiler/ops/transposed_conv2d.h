#pragma once

#include "compiler/ir/op.h"
#include "compiler/ops/support/clamp.h"
#include "compiler/ops/support/window.h"

namespace thimble {

// Inputs: x [N, H, W, C], weights [O, kH, kW, C / groups], bias [O]. Output: [N, H', W', O].
// Tap k of input position i adds to output position i * stride + k * dilation - pad_before. The
// pads crop the full result; output padding is a smaller pad_after, which may be negative.
struct TransposedConv2d final : Op {
  Window window;
  int64_t groups = 1;
  Clamp clamp;

  std::string_view name() const override { return "transposed_conv2d"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  std::optional<std::string> integer_obstacle(Types inputs,
                                              const std::vector<bool>& constant) const override;
  InputRole role(size_t input) const override;
  int64_t macs(Types inputs) const override;
};

}  // namespace thimble
