#include "compiler/ops/strided_update.h"

#include "compiler/ops/support/movement.h"

namespace thimble {

std::string StridedUpdate::attributes() const {
  return fmt::format("strides={} start={}", to_string(strides), start);
}

std::vector<TensorType> StridedUpdate::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 2);
  movement::check_view(inputs[0].shape, inputs[1].shape, strides, start);
  return {movement::result_type(inputs, inputs[0].shape)};
}

void StridedUpdate::evaluate_float(Inputs inputs, Outputs outputs) const {
  THIMBLE_ASSERT(inputs[0].type() == outputs[0].type());
  outputs[0] = inputs[0];
  movement::write(inputs[1], outputs[0], strided_offsets(inputs[1].shape(), strides, start));
}

void StridedUpdate::evaluate_integer(Inputs inputs, Outputs outputs) const {
  evaluate_float(inputs, outputs);
}

InputRole StridedUpdate::role(size_t /*input*/) const { return InputRole::Shared; }

}  // namespace thimble
