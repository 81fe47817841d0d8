#pragma once

#include "compiler/ir/op.h"

namespace thimble {

// Inputs: x, and the Exact constants gamma [C] and beta [C], C being the extent of the last axis.
// Layer and Rms normalize over the last axis. Group takes x as [N, ..., C], and normalizes each
// group of channels over all the axes between.
struct Norm final : Op {
  enum class Kind : uint8_t { Layer, Rms, Group };
  Kind kind = Kind::Layer;
  int64_t groups = 1;
  float epsilon = 1e-5F;

  // x as [sets, positions, groups, channels]: each group of each set is normalized as one.
  struct Split {
    int64_t sets = 1;
    int64_t positions = 1;
    int64_t groups = 1;
    int64_t channels = 1;

    int64_t count() const { return positions * channels; }
  };
  Split split(const Shape& input) const;

  // The integer form. Sums of the codes and of their squares give the exact variance, from which
  // each code becomes a deviation z with `fraction_bits`. The output is then
  // ((z * gain >> 32) + bias) >> shift.
  struct Scaling {
    int fraction_bits = 0;
    int64_t epsilon = 0;  // in codes squared, times count squared
    std::vector<int32_t> gains;
    std::vector<int32_t> biases;
    int shift = 0;
  };
  Scaling scaling(const TensorType& input, const Array& gamma, const Array& beta,
                  const TensorType& output) const;

  std::string_view name() const override { return "norm"; }
  std::string attributes() const override;
  std::vector<TensorType> infer(Types inputs) const override;
  void evaluate_float(Inputs inputs, Outputs outputs) const override;
  void evaluate_integer(Inputs inputs, Outputs outputs) const override;
  std::optional<std::string> integer_obstacle(Types inputs,
                                              const std::vector<bool>& constant) const override;
  InputRole role(size_t input) const override;
  std::optional<RowWindow> row_window(Types inputs, size_t input) const override;
};

}  // namespace thimble
