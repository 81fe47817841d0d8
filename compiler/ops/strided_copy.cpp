#include "compiler/ops/strided_copy.h"

#include "compiler/ops/support/movement.h"

namespace thimble {

std::string StridedCopy::attributes() const {
  return fmt::format("{} strides={} start={}", to_string(shape), to_string(strides), start);
}

std::vector<TensorType> StridedCopy::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 1);
  movement::check_view(inputs[0].shape, shape, strides, start);
  return {movement::result_type(inputs, shape)};
}

void StridedCopy::evaluate_float(Inputs inputs, Outputs outputs) const {
  movement::read(inputs[0], strided_offsets(shape, strides, start), outputs[0]);
}

void StridedCopy::evaluate_integer(Inputs inputs, Outputs outputs) const {
  evaluate_float(inputs, outputs);
}

InputRole StridedCopy::role(size_t /*input*/) const { return InputRole::Shared; }

std::optional<RowWindow> StridedCopy::row_window(Types inputs, size_t /*input*/) const {
  const int64_t input_rows = row_count(inputs[0].shape);
  if (row_count(shape) < 2 || input_rows < 2 || element_count(shape) == 0) return std::nullopt;
  const int64_t row_size = inputs[0].elements() / input_rows;
  const int axis = row_axis(shape);
  const movement::Reach first_row = movement::reach(std::span(shape).subspan(axis + 1),
                                                    std::span(strides).subspan(axis + 1), start);
  if (strides[axis] <= 0 || strides[axis] % row_size != 0 || first_row.lowest >= row_size) {
    return std::nullopt;
  }
  return RowWindow{first_row.highest / row_size + 1, strides[axis] / row_size, 0};
}

}  // namespace thimble
