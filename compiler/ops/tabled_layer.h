#pragma once

#include "compiler/ops/pointwise.h"

namespace thimble {

// An int8 Conv2d or Linear, and a function that its kernel looks up as it stores each code. Its
// bytes are those of the two operators, with the layer's own result under the parameters of
// `between`. Only lower/fuse_tables.h makes one, after the last pass.
struct TabledLayer final : Op {
  OpPtr layer;
  TensorType between;
  Pointwise function;

  std::string_view name() const override { return layer->name(); }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override { return layer->infer(inputs); }
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override { return layer->role(input); }
  std::optional<RowWindow> row_window(Types inputs, size_t input) const override {
    return layer->row_window(inputs, input);
  }
  int64_t macs(Types inputs) const override { return layer->macs(inputs); }
};

}  // namespace thimble
