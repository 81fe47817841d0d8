#include "compiler/ops/svdf.h"

#include <numeric>

namespace thimble {
namespace {

template <typename T>
struct SvdfValues {
  std::vector<T> x, history, features, times, bias;
};

// Advances the history, storing remember(feature sum), and gives the sums for y.
template <typename T, typename Remember>
std::vector<T> svdf_sums(Inputs inputs, SvdfValues<T>& values, const Remember& remember) {
  const int64_t depth = inputs[0].shape()[1];
  const int64_t filters = inputs[3].shape()[0];
  const int64_t memory = inputs[3].shape()[1];
  const int64_t rank = filters / inputs[4].size();
  std::vector<T> sums;
  for (int64_t item = 0; item < inputs[0].shape()[0]; ++item) {
    const auto x = values.x.begin() + item * depth;
    for (int64_t filter = 0; filter < filters; ++filter) {
      const auto past = values.history.begin() + (item * filters + filter) * memory;
      std::shift_left(past, past + memory, 1);
      past[memory - 1] =
          remember(std::inner_product(x, x + depth, values.features.begin() + filter * depth, T{}));
      if (filter % rank == 0) sums.push_back(values.bias[filter / rank]);
      sums.back() +=
          std::inner_product(past, past + memory, values.times.begin() + filter * memory, T{});
    }
  }
  return sums;
}

}  // namespace

std::array<Multiplier, 2> Svdf::multipliers(Types inputs, const TensorType& y) {
  return {Multiplier::from(double{inputs[0].scale()} * inputs[2].scale() / inputs[1].scale()),
          Multiplier::from(double{inputs[1].scale()} * inputs[3].scale() / y.scale())};
}

std::vector<TensorType> Svdf::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 5);
  const Shape& x = inputs[0].shape;
  const Shape& times = inputs[3].shape;
  const Shape& bias = inputs[4].shape;
  if (x.size() != 2 || times.size() != 2 || bias.size() != 1 ||
      std::min({x[0], x[1], times[0], times[1], bias[0]}) < 1 || times[0] % bias[0] != 0 ||
      inputs[2].shape != Shape{times[0], x[1]} ||
      inputs[1].shape != Shape{x[0], times[0] * times[1]}) {
    user_error("the input {}, history {}, weights {} and {} and bias {} make no SVDF", to_string(x),
               to_string(inputs[1].shape), to_string(inputs[2].shape), to_string(times),
               to_string(bias));
  }
  return {inputs[0].with_shape({x[0], bias[0]}), inputs[1]};
}

void Svdf::evaluate_float(Inputs inputs, Outputs outputs) const {
  const auto reals = [&](size_t i) {
    const std::span<const float> values = inputs[i].values<float>();
    return std::vector<float>(values.begin(), values.end());
  };
  SvdfValues<float> values{reals(0), reals(1), reals(2), reals(3), reals(4)};
  std::ranges::transform(svdf_sums(inputs, values, std::identity()),
                         outputs[0].mutable_values<float>().begin(), clamp);
  outputs[1] = Array::from_floats(inputs[1].shape(), values.history);
}

void Svdf::evaluate_integer(Inputs inputs, Outputs outputs) const {
  std::vector<TensorType> types;
  for (const Array& input : inputs) types.push_back(input.type());
  const TensorType y = outputs[0].type();
  const std::array<Multiplier, 2> rescale = multipliers(types, y);
  const auto centred = [&](size_t i) {
    std::vector<int64_t> codes = inputs[i].integers();
    for (int64_t& code : codes) code -= types[i].zero_point();
    return codes;
  };
  SvdfValues<int64_t> values{centred(0), centred(1), centred(2), centred(3), centred(4)};

  const TensorType& history = types[1];
  std::vector<int64_t> sums = svdf_sums(inputs, values, [&](int64_t sum) {
    // TFLite Micro saturates before it adds the zero point, so the code can wrap.
    const int64_t code =
        std::clamp<int64_t>(rescale[0].apply(static_cast<int32_t>(sum)),
                            lowest_value(history.dtype), highest_value(history.dtype)) +
        history.zero_point();
    return (history.dtype == DType::Int8 ? static_cast<int8_t>(code) : code) - history.zero_point();
  });
  const CodeRange range = clamp.codes(y);
  for (int64_t& sum : sums) {
    const int64_t scaled = rescale[1].apply(static_cast<int32_t>(sum));
    sum = std::clamp<int64_t>(scaled + y.zero_point(), range.lowest, range.highest);
  }
  for (int64_t& code : values.history) code += history.zero_point();
  outputs[0] = Array::from_integers(y, sums);
  outputs[1] = Array::from_integers(history, values.history);
}

int64_t Svdf::macs(Types inputs) const {
  return inputs[0].shape[0] * (inputs[2].elements() + inputs[3].elements());
}

}  // namespace thimble
