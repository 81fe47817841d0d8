#include "compiler/ops/quantized_sigmoid.h"

#include <cmath>

#include "compiler/ops/pointwise.h"
#include "compiler/ops/support/tflite_sigmoid.h"

namespace thimble {

QuantizedSigmoid::Rescale QuantizedSigmoid::rescale(const TensorType& input) const {
  // A scale that is very nearly one of these powers of two is taken as that.
  const float exponent = std::log2(input.scale());
  if (std::abs(exponent + 12) < 1e-3F) return {3, 0};
  if (tanh && std::abs(exponent + 11) < 1e-3F) return {6, 0};
  double factor = 3 * 0x1p12 * input.scale();
  int shift = 0;
  for (; 2 * factor <= INT16_MAX; ++shift) factor *= 2;
  return {static_cast<int32_t>(factor), shift};
}

bool QuantizedSigmoid::suits(const TensorType& input, const TensorType& output) {
  return input.dtype == DType::Int16 && output.dtype == DType::Int16 && input.scale() > 0x1p-29F &&
         input.scale() < 2 && std::abs(std::log2(output.scale()) + 15) < 1e-3F;
}

void QuantizedSigmoid::evaluate_float(Inputs inputs, Outputs outputs) const {
  Pointwise::of(tanh ? Function::Tanh : Function::Sigmoid).evaluate_float(inputs, outputs);
}

void QuantizedSigmoid::evaluate_integer(Inputs inputs, Outputs outputs) const {
  const auto [factor, shift] = rescale(inputs[0].type());
  std::vector<int64_t> codes = inputs[0].integers();
  for (int64_t& code : codes) {
    const auto tripled = static_cast<int32_t>((code * factor + (int64_t{1} << shift) / 2) >> shift);
    code = tanh ? tflite_sigmoid::tanh(tripled) : tflite_sigmoid::sigmoid(tripled);
  }
  outputs[0] = Array::from_integers(outputs[0].type(), codes);
}

}  // namespace thimble
