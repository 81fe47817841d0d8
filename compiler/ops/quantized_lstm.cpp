#include "compiler/ops/quantized_lstm.h"

#include <cmath>
#include <numeric>

#include "compiler/ops/lstm.h"
#include "compiler/ops/support/recurrent.h"
#include "compiler/ops/support/tflite_sigmoid.h"

namespace thimble {
namespace {

int32_t saturate_16(int64_t value) {
  return static_cast<int32_t>(std::clamp<int64_t>(value, INT16_MIN, INT16_MAX));
}

std::vector<int64_t> less_zero_point(const Array& array) {
  std::vector<int64_t> codes = array.integers();
  for (int64_t& code : codes) code -= array.type().zero_point();
  return codes;
}

int32_t tanh_of_cell(int32_t cell, int exponent) {
  if (exponent >= 0) return tflite_sigmoid::tanh(3 * cell * (1 << exponent));
  return tflite_sigmoid::tanh((3 * cell + (1 << (-exponent - 1))) >> -exponent);
}

}  // namespace

QuantizedLstm::Scaling QuantizedLstm::scaling(Types inputs) const {
  const int64_t hidden = inputs[1].shape[1];
  const float cell_scale = inputs[2].scale();
  const float exponent = std::round(std::log2(cell_scale));
  if (exponent < -15 || exponent > 0 || std::abs(std::log2(cell_scale) - exponent) > 1e-3F) {
    user_error("its cell state has the scale {}, not a power of two from 2^-15 to 1", cell_scale);
  }
  const auto to_gate = [&](const TensorType& vector, const TensorType& weights, int64_t gate) {
    const Multiplier multiplier = Multiplier::from(
        double{vector.scale()} * weights.quantization->scale(gate * hidden) * 0x1p12);
    if (multiplier.exponent > 7) user_error("the scales of its gate {} are too coarse", gate);
    return multiplier;
  };
  Scaling result{.kept = Multiplier::from(0x1p-15),
                 .added = Multiplier::from(0x1p-30 / cell_scale),
                 .output = Multiplier::from(0x1p-30 / inputs[1].scale()),
                 .cell_exponent = static_cast<int>(exponent) + 12,
                 .cell_lowest = INT16_MIN,
                 .cell_highest = INT16_MAX};
  for (int64_t gate = 0; gate < kGates; ++gate) {
    result.input.at(gate) = to_gate(inputs[0], inputs[3], gate);
    result.hidden.at(gate) = to_gate(inputs[1], inputs[4], gate);
  }
  if (cell_clip > 0) {
    result.cell_highest = static_cast<int32_t>(std::min(double{cell_clip} / cell_scale, 32767.0));
    result.cell_lowest = -result.cell_highest;
  }
  return result;
}

std::vector<TensorType> QuantizedLstm::infer(Types inputs) const {
  const Shape steps = Lstm().infer(inputs).front().shape;
  return {inputs[1].with_shape(steps), inputs[1], inputs[2]};
}

void QuantizedLstm::evaluate_float(Inputs inputs, Outputs outputs) const {
  Lstm real;
  real.cell_clip = cell_clip;
  real.evaluate_float(inputs, outputs);
}

void QuantizedLstm::evaluate_integer(Inputs inputs, Outputs outputs) const {
  std::vector<TensorType> types;
  for (const Array& input : inputs) types.push_back(input.type());
  const Scaling scales = scaling(types);
  const recurrent::Sizes size = recurrent::sizes(inputs);
  const TensorType& h_type = types[1];
  const std::vector<int64_t> x = less_zero_point(inputs[0]);
  const std::vector<int64_t> bias = inputs[5].integers();
  std::vector<int64_t> h = less_zero_point(inputs[1]);
  std::vector<int64_t> c = inputs[2].integers();

  const auto project = [&](std::span<const int64_t> vector, const Array& weights, int64_t row,
                           int64_t start, const Multiplier& multiplier) {
    const auto first = weights.values<int8_t>().begin() + row * std::ssize(vector);
    const int64_t sum = std::inner_product(vector.begin(), vector.end(), first, start);
    return saturate_16(h_type.dtype == DType::Int8 ? multiplier.apply(static_cast<int32_t>(sum))
                                                   : multiplier.apply_wide(sum));
  };
  std::vector<int64_t> every_h;
  for (int64_t index = 0; index < size.steps * size.batch; ++index) {
    const int64_t state = index % size.batch * size.hidden;
    const auto input = std::span(x).subspan(index * size.input, size.input);
    const std::vector<int64_t> before(h.begin() + state, h.begin() + state + size.hidden);
    for (int64_t unit = 0; unit < size.hidden; ++unit) {
      const auto gate = [&](int64_t g) {
        const int64_t row = g * size.hidden + unit;
        return 3 * saturate_16(project(input, inputs[3], row, bias[row], scales.input.at(g)) +
                               project(before, inputs[4], row, 0, scales.hidden.at(g)));
      };
      using tflite_sigmoid::sigmoid;
      const int32_t kept =
          scales.kept.apply(sigmoid(gate(1)) * static_cast<int32_t>(c[state + unit]));
      const int32_t added = scales.added.apply(sigmoid(gate(0)) * tflite_sigmoid::tanh(gate(2)));
      const int32_t cell = std::clamp(saturate_16(kept) + saturate_16(added), scales.cell_lowest,
                                      scales.cell_highest);
      const int64_t scaled =
          scales.output.apply(sigmoid(gate(3)) * tanh_of_cell(cell, scales.cell_exponent));
      every_h.push_back(std::clamp(scaled + h_type.zero_point(), lowest_value(h_type.dtype),
                                   highest_value(h_type.dtype)));
      c[state + unit] = cell;
      h[state + unit] = every_h.back() - h_type.zero_point();
    }
  }
  outputs[0] = Array::from_integers(outputs[0].type(), every_h);
  outputs[1] = Array::from_integers(h_type, std::span(every_h).last(h.size()));
  outputs[2] = Array::from_integers(types[2], c);
}

int64_t QuantizedLstm::macs(Types inputs) const { return recurrent::macs(inputs, kGates); }

}  // namespace thimble
