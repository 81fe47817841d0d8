#include "compiler/ops/fake_quantize.h"

#include <cmath>

namespace thimble {

std::string FakeQuantize::attributes() const {
  return fmt::format("{} scale={} zero={} codes=[{}, {}]", to_string(dtype), quantization.scale(0),
                     quantization.zero_point, lowest, highest);
}

std::vector<TensorType> FakeQuantize::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 1);
  if (!inputs[0].is_real()) user_error("it quantizes {}, not real numbers", to_string(inputs[0]));
  if (quantization.scales.size() != 1 || (dtype != DType::Int8 && dtype != DType::Int16)) {
    user_error("it quantizes to {} with {} scales; an activation takes int8 or int16 and one scale",
               to_string(dtype), quantization.scales.size());
  }
  const float scale = quantization.scale(0);
  const int32_t zero = quantization.zero_point;
  if (!std::isfinite(scale) || scale <= 0 || lowest > highest ||
      std::min(lowest, zero) < lowest_value(dtype) ||
      std::max(highest, zero) > highest_value(dtype)) {
    user_error("its quantization parameters are impossible: {}", attributes());
  }
  return {{DType::Float32, inputs[0].shape}};
}

void FakeQuantize::evaluate_float(Inputs inputs, Outputs outputs) const {
  const float scale = quantization.scale(0);
  const auto low = static_cast<float>(lowest - quantization.zero_point);
  const auto high = static_cast<float>(highest - quantization.zero_point);
  std::ranges::transform(
      inputs[0].values<float>(), outputs[0].mutable_values<float>().begin(),
      [&](float x) { return scale * std::clamp(std::nearbyint(x / scale), low, high); });
}

void FakeQuantize::evaluate_integer(Inputs /*inputs*/, Outputs /*outputs*/) const {
  internal_error("a fake_quantize writes floats");
}

}  // namespace thimble
