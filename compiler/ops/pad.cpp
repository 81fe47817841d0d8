#include "compiler/ops/pad.h"

#include <array>
#include <cmath>
#include <cstdlib>

#include "compiler/ops/support/movement.h"

namespace thimble {
namespace {

// The input position that a padded axis shows at `position`, counted from the input's start.
int64_t padded_source(Pad::Mode mode, int64_t position, int64_t extent) {
  if (mode == Pad::Mode::Replicate) return std::clamp<int64_t>(position, 0, extent - 1);
  if (mode == Pad::Mode::Circular) return (position + extent) % extent;
  return extent - 1 - std::abs(extent - 1 - std::abs(position));
}

}  // namespace

Array Pad::fill(const TensorType& type) const {
  Array real = Array::from_floats({}, {&value, 1});
  if (type.is_float()) return real;
  if (type.quantization) return quantize(real, type.dtype, *type.quantization);
  const float whole =
      type.dtype == DType::Bool ? static_cast<float>(value != 0) : std::trunc(value);
  return quantize(Array::from_floats({}, {&whole, 1}), type.dtype, Quantization::per_tensor(1))
      .reinterpreted(type.with_shape({}));
}

std::string Pad::attributes() const {
  static constexpr std::array kModes{"constant", "reflect", "replicate", "circular"};
  return fmt::format("{} before={} after={} value={}", kModes.at(static_cast<size_t>(mode)),
                     to_string(before), to_string(after), value);
}

std::vector<TensorType> Pad::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 1);
  Shape shape = inputs[0].shape;
  bool fits = before.size() == shape.size() && after.size() == shape.size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
    int64_t most = kMaxElements;
    if (mode == Mode::Reflect) most = std::max<int64_t>(shape[axis] - 1, 0);
    if (mode == Mode::Circular || (mode == Mode::Replicate && shape[axis] == 0)) most = shape[axis];
    fits = std::min(before[axis], after[axis]) >= 0 && std::max(before[axis], after[axis]) <= most;
    if (fits) shape[axis] += before[axis] + after[axis];
  }
  if (!fits) {
    user_error("the padding ({}) does not fit a tensor of shape {}", attributes(),
               to_string(inputs[0].shape));
  }
  return {movement::result_type(inputs, shape)};
}

void Pad::evaluate_float(Inputs inputs, Outputs outputs) const {
  const Shape& shape = inputs[0].shape();
  Array& output = outputs[0];
  if (mode == Mode::Constant) {
    movement::read(fill(output.type()), std::vector<int64_t>(output.size()), output);
    const std::vector<int64_t> strides = contiguous_strides(output.shape());
    int64_t start = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) start += before[axis] * strides[axis];
    movement::write(inputs[0], output, strided_offsets(shape, strides, start));
    return;
  }
  std::vector<int64_t> offsets{0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<int64_t> deeper;
    for (const int64_t outer : offsets) {
      for (int64_t i = -before[axis]; i < shape[axis] + after[axis]; ++i) {
        deeper.push_back(outer * shape[axis] + padded_source(mode, i, shape[axis]));
      }
    }
    offsets = std::move(deeper);
  }
  movement::read(inputs[0], offsets, output);
}

void Pad::evaluate_integer(Inputs inputs, Outputs outputs) const {
  evaluate_float(inputs, outputs);
}

InputRole Pad::role(size_t /*input*/) const { return InputRole::Shared; }

std::optional<RowWindow> Pad::row_window(Types inputs, size_t /*input*/) const {
  const Shape& shape = inputs[0].shape;
  const int axis = row_axis(shape);
  if (shape.size() < 2 || axis != row_axis(infer(inputs).front().shape)) return std::nullopt;
  if (mode != Mode::Constant && (before[axis] != 0 || after[axis] != 0)) return std::nullopt;
  return RowWindow{1, 1, before[axis]};
}

}  // namespace thimble
