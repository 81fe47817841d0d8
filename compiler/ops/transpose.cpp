#include "compiler/ops/transpose.h"

#include <fmt/format.h>

namespace thimble {

std::string Transpose::attributes() const { return fmt::format("{}", fmt::join(permutation, ",")); }

std::vector<TensorType> Transpose::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 1);
  return {inputs[0].with_shape(permuted(inputs[0].shape, permutation))};
}

void Transpose::evaluate_float(Inputs inputs, Outputs outputs) const {
  outputs[0] = transposed(inputs[0], permutation).reinterpreted(outputs[0].type());
}

void Transpose::evaluate_integer(Inputs inputs, Outputs outputs) const {
  evaluate_float(inputs, outputs);
}

InputRole Transpose::role(size_t /*input*/) const { return InputRole::Shared; }

}  // namespace thimble
