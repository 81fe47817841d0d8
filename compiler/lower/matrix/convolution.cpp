#include "compiler/lower/matrix/convolution.h"

#include <numeric>

#include "compiler/ops/conv2d.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/support/weighted.h"
#include "compiler/ops/transposed_conv2d.h"

namespace thimble {
namespace {

// [1, rows, the rest, C], with the rows of the tensor itself.
Shape as_image(const Shape& shape) {
  const int64_t rows = row_count(shape);
  return {1, rows, element_count(shape) / shape.back() / rows, shape.back()};
}

}  // namespace

ConvShape::ConvShape(const Layer& layer) {
  Shape input = layer.input().shape;
  Shape output = layer.output().shape;
  const auto take = [&](const auto& op) {
    window = op.window;
    groups = op.groups;
    activation = op.clamp;
    per_image = true;
  };
  if (const auto* linear = layer.node.as<Linear>()) {
    input = as_image(input);
    output = as_image(output);
    activation = linear->clamp;
  } else if (const auto* conv = layer.node.as<Conv2d>()) {
    take(*conv);
  } else {
    take(layer.op<TransposedConv2d>());
  }
  input_height = input[1];
  input_width = input[2];
  input_channels = input[3];
  output_height = output[1];
  output_width = output[2];
  output_channels = output[3];
}

Convolution::Convolution(const Layer& layer)
    : ConvShape(layer),
      dtype(layer.input().dtype),
      input_zero_point(layer.input().zero_point()),
      output_zero_point(layer.output().zero_point()),
      clamp(activation.codes(layer.output())),
      weights(reshaped(layer.constant(1).value(),
                       {output_channels, window.y.size, window.x.size, input_channels / groups})),
      bias(layer.constant(2).value().integers()) {
  THIMBLE_ASSERT(layer.output().dtype == dtype && weights.dtype() == DType::Int8);
  multipliers = weighted::multipliers(layer.input(), layer.input(1), layer.output());
}

int32_t Convolution::folded_bias(int64_t channel) const {
  const std::span<const int8_t> taps = filter(channel);
  const int64_t sum = std::accumulate(taps.begin(), taps.end(), int64_t{0});
  return static_cast<int32_t>(bias[channel] - input_zero_point * sum);
}

int64_t Convolution::sum_bound(int64_t channel) const {
  int64_t positive = 0;
  int64_t negative = 0;
  for (const int8_t weight : filter(channel)) (weight > 0 ? positive : negative) += weight;
  const int64_t below = lowest_value(dtype) - input_zero_point;
  const int64_t above = highest_value(dtype) - input_zero_point;
  return std::max(std::abs(bias[channel] + positive * above + negative * below),
                  std::abs(bias[channel] + positive * below + negative * above));
}

}  // namespace thimble
