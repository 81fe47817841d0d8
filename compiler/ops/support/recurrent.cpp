#include "compiler/ops/support/recurrent.h"

#include <array>
#include <cmath>
#include <numeric>

#include "compiler/ops/host/vectors.h"
#include "compiler/ops/support/four_bits.h"
#include "compiler/ops/support/products.h"

namespace thimble::recurrent {
namespace {

constexpr int64_t kTanhGate = 2;

int32_t bounded(double value) {
  return static_cast<int32_t>(std::clamp<double>(std::round(value), -kLimit, kLimit));
}

// `values` holds x and the initial states; the result, every h and the last states.
template <typename T>
std::vector<std::vector<T>> unroll(const Sizes& n, const std::vector<std::vector<T>>& values,
                                   bool reverse, const Cell<T>& cell) {
  std::vector<std::vector<T>> results(values.size());
  results[0].resize(n.steps * n.batch * n.hidden);
  for (int64_t b = 0; b < n.batch; ++b) {
    std::vector<std::vector<T>> states;
    for (size_t i = 1; i < values.size(); ++i) {
      states.emplace_back(values[i].begin() + b * n.hidden, values[i].begin() + (b + 1) * n.hidden);
    }
    for (int64_t step = 0; step < n.steps; ++step) {
      const int64_t row = (reverse ? n.steps - 1 - step : step) * n.batch + b;
      cell(std::span(values[0]).subspan(row * n.input, n.input), states);
      std::ranges::copy(states[0], results[0].begin() + row * n.hidden);
    }
    for (size_t i = 1; i < values.size(); ++i) {
      results[i].insert(results[i].end(), states[i - 1].begin(), states[i - 1].end());
    }
  }
  return results;
}

}  // namespace

Sizes sizes(Types inputs) {
  const Shape& x = inputs[0].shape;
  return {x[0], x[1], x[2], inputs[1].shape[1]};
}

Sizes sizes(Inputs inputs) { return sizes(std::vector{inputs[0].type(), inputs[1].type()}); }

std::vector<TensorType> infer(Types inputs, size_t states, int64_t gates) {
  if (inputs[0].rank() != 3 || inputs[1].rank() != 2 || inputs[0].elements() == 0 ||
      inputs[1].elements() == 0) {
    user_error("an input {} and a state {} are not [steps, batch, features] and [batch, hidden]",
               to_string(inputs[0].shape), to_string(inputs[1].shape));
  }
  const Sizes n = sizes(inputs);
  std::vector<Shape> expected(states + 1, {n.batch, n.hidden});
  expected[0] = inputs[0].shape;
  expected.push_back({gates * n.hidden, n.input});
  expected.push_back({gates * n.hidden, n.hidden});
  expected.resize(inputs.size(), {gates * n.hidden});
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].is_real() || inputs[i].shape != expected[i]) {
      user_error("operand {} is {}, but should be real numbers of shape {}", i,
                 to_string(inputs[i]), to_string(expected[i]));
    }
  }
  std::vector<TensorType> outputs(states + 1, inputs[0].with_shape({n.batch, n.hidden}));
  outputs[0].shape = {n.steps, n.batch, n.hidden};
  return outputs;
}

std::optional<std::string> integer_obstacle(const std::vector<bool>& constant, size_t states) {
  for (size_t i = states + 1; i < constant.size(); ++i) {
    if (!constant[i]) return "its weights or bias are computed at run time";
  }
  return std::nullopt;
}

int64_t macs(Types inputs, int64_t gates) {
  const Sizes n = sizes(inputs);
  return n.steps * n.batch * gates * n.hidden * (n.input + n.hidden);
}

void run(Inputs inputs, Outputs outputs, bool reverse, const Cell<float>& cell) {
  std::vector<std::vector<float>> values;
  for (size_t i = 0; i < outputs.size(); ++i) values.push_back(centred<float>(inputs[i]));
  const auto results = unroll(sizes(inputs), values, reverse, cell);
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = Array::from_floats(outputs[i].shape(), results[i]);
  }
}

void run(Inputs inputs, Outputs outputs, bool reverse, const Cell<int32_t>& cell) {
  const TensorType& h0 = inputs[1].type();
  std::vector<std::vector<int32_t>> values;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::vector<int16_t> codes = centred<int16_t>(inputs[i]);
    values.emplace_back(codes.begin(), codes.end());
    if (i == 0) continue;
    const Rescale rescale = Rescale::from(inputs[i].type().scale() / state_scale(i - 1, h0));
    for (int32_t& value : values[i]) value = rescale.apply(value);
  }
  for (int32_t& h : values[1]) h = narrowed(h, 0);
  if (multiplies_codes(inputs[0].type(), h0)) {
    const std::vector<int16_t> codes = centred<int16_t>(inputs[1]);
    values.emplace_back(codes.begin(), codes.end());
  }

  const auto results = unroll(sizes(inputs), values, reverse, cell);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorType type = outputs[i].type();
    const Rescale rescale = Rescale::from(state_scale(i == 0 ? 0 : i - 1, h0) / type.scale());
    std::vector<int64_t> codes;
    for (const int32_t value : results[i]) {
      codes.push_back(std::clamp<int64_t>(rescale.apply(value) + type.zero_point(),
                                          lowest_value(type.dtype), highest_value(type.dtype)));
    }
    outputs[i] = Array::from_integers(type, codes);
  }
}

std::vector<float> project(const Array& weights, std::span<const float> vector,
                           std::span<const float> bias) {
  std::vector<float> sums(weights.shape()[0]);
  multiply_transposed(vector.data(), weights.values<float>().data(), sums.data(),
                      {1, std::ssize(sums), std::ssize(vector)});
  for (size_t row = 0; row < bias.size(); ++row) sums[row] += bias[row];
  return sums;
}

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

Rescale Rescale::from(double factor) {
  int shift = 0;
  while (shift < 30 && std::ldexp(factor, 31 - shift) > kLimit) ++shift;
  return {bounded(std::ldexp(factor, 31 - shift)), shift};
}

int headroom(const TensorType& h0) {
  const int64_t codes =
      std::max(highest_value(h0.dtype) - h0.zero_point(), h0.zero_point() - lowest_value(h0.dtype));
  const double reach = double{h0.scale()} * static_cast<double>(codes);
  int bits = 0;
  while (kOne << bits < kLimit && reach > 1 << bits) ++bits;
  return bits;
}

double state_scale(size_t state, const TensorType& h0) {
  return std::ldexp(1.0 / kOne, state == 0 ? headroom(h0) : 0);
}

bool multiplies_codes(const TensorType& x, const TensorType& h0) {
  return x.shape[0] == 1 && h0.dtype == DType::Int8;
}

Projection::Projection(const Array& real_weights, std::span<const float> real_bias,
                       double vector_scale, int64_t hidden)
    : depth(real_weights.shape()[1]) {
  const Array reals = to_float(real_weights);
  const std::optional<Array> nibbles = as_four_bits(reals);
  std::vector<double> factors;
  for (int64_t row = 0; row < reals.shape()[0]; ++row) {
    const std::span<const float> values = reals.values<float>().subspan(row * depth, depth);
    double largest = 0;
    double total = 0;
    for (const double value : values) {
      largest = std::max(largest, std::abs(value));
      total += std::abs(value);
    }
    // Rounding adds at most a half to each code's magnitude, and at most doubles it.
    const double budget = std::max(UINT16_MAX - static_cast<double>(depth) / 2, UINT16_MAX / 2.0);
    const double finest = nibbles ? nibbles->type().quantization->scale(row) : largest / INT8_MAX;
    const double scale = std::max(finest, total / budget);
    for (const double value : values) {
      weights.push_back(static_cast<int8_t>(scale > 0 ? std::lround(value / scale) : 0));
    }
    const double unit = row / hidden == kTanhGate ? kOne : kOne / 2;
    factors.push_back(scale * vector_scale * unit);
    bias.push_back(real_bias.empty() ? 0 : bounded(real_bias[row] * unit));
  }
  shift = Rescale::from(std::ranges::max(factors)).shift;
  for (const double factor : factors)
    multipliers.push_back(bounded(std::ldexp(factor, 31 - shift)));

  constexpr int64_t kLanes = host::kVectorLanes;
  const int64_t pairs = ceil_div(depth, 2);
  panels_.resize(round_up(std::ssize(bias), kLanes) * 2 * pairs);
  for (int64_t at = 0; const int8_t weight : weights) {
    const int64_t row = at / depth, k = at++ % depth;
    panels_[((row / kLanes * pairs + k / 2) * kLanes + row % kLanes) * 2 + k % 2] = weight;
  }
}

std::vector<int32_t> Projection::apply(std::span<const int32_t> vector) const {
  const int64_t panels = ceil_div(std::ssize(bias), host::kVectorLanes);
  std::vector<int16_t> codes(round_up(depth, 2));
  std::ranges::copy(vector, codes.begin());
  std::vector<int32_t> results(panels * host::kVectorLanes);
  const std::array<const int16_t*, 1> rows{codes.data()};
  const std::array segments{host::Segment{0, ceil_div(depth, 2)}};
  host::sum_products(rows, segments, panels_.data(), panels, std::ssize(panels_) / panels,
                     results.data(), 0);
  results.resize(bias.size());
  const int64_t whole = std::ssize(bias) / host::kVectorLanes * host::kVectorLanes;
  host::rescale_and_add(results.data(), whole, shift, multipliers.data(), bias.data());
  for (int64_t row = whole; row < std::ssize(bias); ++row)
    results[row] = bias[row] + Rescale{multipliers[row], shift}.apply(results[row]);
  return results;
}

std::vector<int16_t> tanh_points() {
  std::vector<int16_t> table;
  for (int i = 0; i <= (kTableEnd >> kTableStepBits) + 1; ++i) {
    const double x = std::ldexp(i, kTableStepBits) / kOne;
    table.push_back(static_cast<int16_t>(std::lround((std::tanh(x) - 1) * kOne)));
  }
  return table;
}

}  // namespace thimble::recurrent
