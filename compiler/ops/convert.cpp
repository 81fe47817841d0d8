#include "compiler/ops/convert.h"

#include "compiler/ops/cast.h"

namespace thimble {

std::vector<TensorType> Convert::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 1 && inputs[0].is_real());
  return {inputs[0]};
}

// evaluate() converts on the way in and out.
void Convert::evaluate_float(Inputs inputs, Outputs outputs) const { outputs[0] = inputs[0]; }

void Convert::evaluate_integer(Inputs inputs, Outputs outputs) const {
  Cast().evaluate_integer(inputs, outputs);
}

std::optional<RowWindow> Convert::row_window(Types /*inputs*/, size_t /*input*/) const {
  return RowWindow{};
}

}  // namespace thimble
