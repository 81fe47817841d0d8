#include "compiler/ops/where.h"

#include "compiler/ops/support/movement.h"

namespace thimble {

std::vector<TensorType> Where::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 3);
  if (inputs[0].dtype != DType::Bool) {
    user_error("its condition is {}, not bool", to_string(inputs[0]));
  }
  const Shape values = broadcast_shapes(inputs[1].shape, inputs[2].shape);
  return {movement::result_type(inputs.subspan(1), broadcast_shapes(inputs[0].shape, values))};
}

void Where::evaluate_float(Inputs inputs, Outputs outputs) const {
  const Shape shape = outputs[0].shape();
  const std::vector<int64_t> conditions = movement::broadcast_offsets(inputs[0].shape(), shape);
  const std::span<const uint8_t> holds = inputs[0].values<uint8_t>();
  movement::read(inputs[2], movement::broadcast_offsets(inputs[2].shape(), shape), outputs[0]);

  const std::vector<int64_t> candidates = movement::broadcast_offsets(inputs[1].shape(), shape);
  std::vector<int64_t> from;
  std::vector<int64_t> to;
  for (int64_t i = 0; i < std::ssize(conditions); ++i) {
    if (holds[conditions[i]] == 0) continue;
    from.push_back(candidates[i]);
    to.push_back(i);
  }
  movement::copy(inputs[1], from, outputs[0], to);
}

void Where::evaluate_integer(Inputs inputs, Outputs outputs) const {
  evaluate_float(inputs, outputs);
}

InputRole Where::role(size_t /*input*/) const { return InputRole::Shared; }

}  // namespace thimble
