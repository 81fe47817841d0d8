#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// Lays some channels of each input into one last axis. The inputs agree in their other axes.
struct Splice final : Op {
  // Its channel from + i * from_step becomes the output's to + i * to_step.
  struct Part {
    int64_t count = 0;
    int64_t from = 0;
    int64_t from_step = 1;
    int64_t to = 0;
    int64_t to_step = 1;
  };
  std::vector<Part> parts;  // one for each input; between them they fill the output

  std::string_view name() const override { return "splice"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  InputRole role(size_t input) const override;
  std::optional<RowWindow> row_window(Types inputs, size_t input) const override;
};

}  // namespace thimble
