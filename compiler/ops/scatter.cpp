#include "compiler/ops/scatter.h"

#include <array>

#include "compiler/ops/support/movement.h"

namespace thimble {

std::string Scatter::attributes() const { return fmt::format("axis={}", axis); }

std::vector<TensorType> Scatter::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 3);
  Shape expected = inputs[0].shape;
  movement::split_at(expected, axis);
  movement::check_indices(inputs[1]);
  expected[axis] = inputs[1].elements();
  if (inputs[1].rank() != 1 || inputs[2].shape != expected) {
    user_error("indices {} and updates {} do not fit axis {} of data of shape {}",
               to_string(inputs[1].shape), to_string(inputs[2].shape), axis,
               to_string(inputs[0].shape));
  }
  return {movement::result_type(std::array{inputs[0], inputs[2]}, inputs[0].shape)};
}

void Scatter::evaluate_float(Inputs inputs, Outputs outputs) const {
  const auto [outer, extent, inner] = movement::split_at(inputs[0].shape(), axis);
  std::vector<int64_t> indices = inputs[1].integers();
  for (int64_t& index : indices) index = movement::resolve_index(index, extent, true);
  std::vector<int64_t> offsets;
  for (int64_t block = 0; block < outer; ++block) {
    for (const int64_t index : indices) {
      for (int64_t i = 0; i < inner; ++i) offsets.push_back((block * extent + index) * inner + i);
    }
  }
  THIMBLE_ASSERT(inputs[0].type() == outputs[0].type());
  outputs[0] = inputs[0];
  movement::write(inputs[2], outputs[0], offsets);
}

void Scatter::evaluate_integer(Inputs inputs, Outputs outputs) const {
  evaluate_float(inputs, outputs);
}

InputRole Scatter::role(size_t /*input*/) const { return InputRole::Shared; }

}  // namespace thimble
