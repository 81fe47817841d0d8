#include "compiler/ops/concat.h"

#include "compiler/ops/support/movement.h"

namespace thimble {

std::string Concat::attributes() const { return fmt::format("axis={}", axis); }

std::vector<TensorType> Concat::infer(Types inputs) const {
  THIMBLE_ASSERT(!inputs.empty());
  Shape shape = inputs[0].shape;
  int64_t extent = 0;
  for (const TensorType& input : inputs) {
    shape.at(normalize_axis(axis, shape.size())) = movement::split_at(input.shape, axis).extent;
    if (input.shape != shape) {
      user_error("the shapes {} and {} cannot be joined along axis {}", to_string(inputs[0].shape),
                 to_string(input.shape), axis);
    }
    extent += shape[axis];
  }
  shape[axis] = extent;
  return {movement::result_type(inputs, shape)};
}

void Concat::evaluate_float(Inputs inputs, Outputs outputs) const {
  const std::vector<int64_t> strides = contiguous_strides(outputs[0].shape());
  int64_t start = 0;
  for (const Array& input : inputs) {
    movement::write(input, outputs[0], strided_offsets(input.shape(), strides, start));
    start += input.shape()[axis] * strides[axis];
  }
}

void Concat::evaluate_integer(Inputs inputs, Outputs outputs) const {
  evaluate_float(inputs, outputs);
}

InputRole Concat::role(size_t /*input*/) const { return InputRole::Shared; }

std::optional<RowWindow> Concat::row_window(Types inputs, size_t /*input*/) const {
  const Shape& shape = inputs[0].shape;
  if (shape.size() < 2 || axis <= row_axis(shape)) return std::nullopt;
  return RowWindow{};
}

}  // namespace thimble
