#include "compiler/ops/reshape.h"

namespace thimble {

std::string Reshape::attributes() const { return to_string(shape); }

std::vector<TensorType> Reshape::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 1);
  check_limits(shape);
  if (element_count(shape) != inputs[0].elements()) {
    user_error("cannot reshape {} to {}", to_string(inputs[0].shape), to_string(shape));
  }
  return {inputs[0].with_shape(shape)};
}

void Reshape::evaluate_float(Inputs inputs, Outputs outputs) const {
  outputs[0] = inputs[0].reinterpreted(outputs[0].type());
}

void Reshape::evaluate_integer(Inputs inputs, Outputs outputs) const {
  evaluate_float(inputs, outputs);
}

InputRole Reshape::role(size_t /*input*/) const { return InputRole::Shared; }

}  // namespace thimble
