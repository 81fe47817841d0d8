#include "compiler/ops/gather.h"

#include "compiler/ops/support/movement.h"
#include "compiler/ops/support/slices.h"

namespace thimble {

std::string Gather::attributes() const {
  return fmt::format("axis={}{}{}", axis, elementwise ? " elementwise" : "",
                     wrap_negative ? " wrap_negative" : "");
}

std::vector<TensorType> Gather::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 2);
  const Shape& data = inputs[0].shape;
  const Shape& indices = inputs[1].shape;
  movement::split_at(data, axis);
  movement::check_indices(inputs[1]);
  if (elementwise) {
    bool fits = indices.size() == data.size();
    for (int i = 0; fits && i < std::ssize(data); ++i) fits = i == axis || indices[i] <= data[i];
    if (!fits) {
      user_error("indices of shape {} do not fit data of shape {}", to_string(indices),
                 to_string(data));
    }
    return {movement::result_type(inputs.first(1), indices)};
  }
  Shape shape(data.begin(), data.begin() + axis);
  shape.insert(shape.end(), indices.begin(), indices.end());
  shape.insert(shape.end(), data.begin() + axis + 1, data.end());
  return {movement::result_type(inputs.first(1), shape)};
}

void Gather::evaluate_float(Inputs inputs, Outputs outputs) const {
  const auto [outer, extent, inner] = movement::split_at(inputs[0].shape(), axis);
  std::vector<int64_t> indices = inputs[1].integers();
  for (int64_t& index : indices) index = movement::resolve_index(index, extent, wrap_negative);

  std::vector<int64_t> offsets;
  if (elementwise) {
    std::vector<int64_t> strides = contiguous_strides(inputs[0].shape());
    strides[axis] = 0;
    offsets = strided_offsets(inputs[1].shape(), strides);
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += indices[i] * inner;
  } else {
    offsets = slice_offsets(inputs[0].shape(), axis, indices);
  }
  movement::read(inputs[0], offsets, outputs[0]);
}

void Gather::evaluate_integer(Inputs inputs, Outputs outputs) const {
  evaluate_float(inputs, outputs);
}

InputRole Gather::role(size_t /*input*/) const { return InputRole::Shared; }

}  // namespace thimble
