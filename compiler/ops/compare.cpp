#include "compiler/ops/compare.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

#include "compiler/ops/support/movement.h"

namespace thimble {
namespace {

template <typename T>
bool relation_holds(Compare::Kind kind, T a, T b) {
  switch (kind) {
    case Compare::Kind::Equal:
      return a == b;
    case Compare::Kind::NotEqual:
      return a != b;
    case Compare::Kind::Less:
      return a < b;
    case Compare::Kind::LessEqual:
      return a <= b;
    case Compare::Kind::Greater:
      return a > b;
    case Compare::Kind::GreaterEqual:
      return a >= b;
    case Compare::Kind::And:
      return a != 0 && b != 0;
    case Compare::Kind::Or:
      return a != 0 || b != 0;
  }
  internal_error("unknown comparison");
}

template <typename T>
void compare_all(Compare::Kind kind, Inputs inputs, std::span<const T> a, std::span<const T> b,
                 Array& output) {
  const std::vector<int64_t> in_a = movement::broadcast_offsets(inputs[0].shape(), output.shape());
  const std::vector<int64_t> in_b = movement::broadcast_offsets(inputs[1].shape(), output.shape());
  const std::span<uint8_t> results = output.mutable_values<uint8_t>();
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = relation_holds(kind, a[in_a[i]], b[in_b[i]]) ? 1 : 0;
  }
}

}  // namespace

Compare::Kind Compare::mirrored(Kind kind) {
  switch (kind) {
    case Kind::Less:
      return Kind::Greater;
    case Kind::LessEqual:
      return Kind::GreaterEqual;
    case Kind::Greater:
      return Kind::Less;
    case Kind::GreaterEqual:
      return Kind::LessEqual;
    default:
      return kind;
  }
}

std::array<Compare::Scaling, 2> Compare::scalings(const TensorType& a, const TensorType& b) {
  if (!a.is_quantized()) return {};
  if (b.is_float()) return {{{a.zero_point(), 2}, {0, 1}}};
  const double unit = std::max(a.scale(), b.scale()) * 0x1p-30;
  const auto scaling = [&](const TensorType& type) {
    const auto weight = static_cast<int32_t>(std::round(type.scale() / unit));
    return Scaling{type.zero_point(), std::max(weight, 1)};
  };
  return {scaling(a), scaling(b)};
}

Array Compare::half_steps(const TensorType& a, const Array& b) const {
  // A constant that was on the grid before the scale was rounded to a float still counts as on it.
  // For equality any constant does, as values equal to it have become its nearest code.
  const double tolerance = kind == Kind::Equal || kind == Kind::NotEqual ? 0.5 : 0x1p-7;
  const bool wants_less = kind == Kind::Less || kind == Kind::LessEqual;
  std::vector<int64_t> halves;
  for (const float value : b.values<float>()) {
    // NaN goes past the end at which the comparison fails.
    const double steps = std::isnan(value) ? (wants_less ? -0x1p20 : 0x1p20)
                                           : std::clamp<double>(value / a.scale(), -0x1p20, 0x1p20);
    const bool on_grid = std::abs(steps - std::round(steps)) <= tolerance;
    halves.push_back(
        static_cast<int64_t>(on_grid ? 2 * std::round(steps) : 2 * std::floor(steps) + 1));
  }
  return Array::from_integers({DType::Int32, b.shape()}, halves);
}

std::optional<float> Compare::unreachable_threshold(const TensorType& a, const Array& b) const {
  const int64_t lowest = 2 * (int64_t{lowest_value(a.dtype)} - a.zero_point());
  const int64_t highest = 2 * (int64_t{highest_value(a.dtype)} - a.zero_point());
  const std::vector<int64_t> halves = half_steps(a, b).integers();
  for (size_t i = 0; i < halves.size(); ++i) {
    const auto result = [&](int64_t key) { return relation_holds(kind, key, halves[i]); };
    const bool nearest = result(std::clamp(halves[i], lowest, highest));
    const float value = b.values<float>()[i];
    if (result(lowest) == nearest && result(highest) == nearest && std::abs(value) < FLT_MAX)
      return value;
  }
  return std::nullopt;
}

std::string Compare::attributes() const {
  static constexpr std::array kNames{"==", "!=", "<", "<=", ">", ">=", "and", "or"};
  return fmt::format("{}{}", kNames.at(static_cast<size_t>(kind)), exact_constant ? " exact" : "");
}

std::vector<TensorType> Compare::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 2);
  const Shape shape = broadcast_shapes(inputs[0].shape, inputs[1].shape);
  return {{DType::Bool, movement::result_type(inputs, shape).shape}};
}

void Compare::evaluate_float(Inputs inputs, Outputs outputs) const {
  if (!inputs[0].type().is_float()) return evaluate_integer(inputs, outputs);
  compare_all(kind, inputs, inputs[0].values<float>(), inputs[1].values<float>(), outputs[0]);
}

void Compare::evaluate_integer(Inputs inputs, Outputs outputs) const {
  const std::array<Scaling, 2> scaling = scalings(inputs[0].type(), inputs[1].type());
  const Array b = inputs[1].type().is_float() ? half_steps(inputs[0].type(), inputs[1]) : inputs[1];
  std::array<std::vector<int64_t>, 2> keys{inputs[0].integers(), b.integers()};
  for (size_t side = 0; side < 2; ++side) {
    for (int64_t& key : keys[side]) key = (key - scaling[side].zero_point) * scaling[side].weight;
  }
  compare_all<int64_t>(kind, inputs, keys[0], keys[1], outputs[0]);
}

InputRole Compare::role(size_t input) const {
  return input == 1 && exact_constant ? InputRole::Exact : InputRole::Activation;
}

}  // namespace thimble
