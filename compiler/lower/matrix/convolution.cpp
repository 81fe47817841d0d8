#include "compiler/lower/matrix/convolution.h"

#include <algorithm>
#include <numeric>

#include "compiler/ops/conv2d.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/support/weighted.h"
#include "compiler/ops/tabled_layer.h"
#include "compiler/ops/transposed_conv2d.h"

namespace thimble {
namespace {

// A 16-bit layer's sum is multiplied by 15 bits in 64. The least factor is 2^-32, so a sum of 2^47
// already saturates the output, and a bias beyond this one changes nothing: the products, of 22
// bits each, add less than 2^46.
constexpr int64_t kMostBias = int64_t{3} << 46;
constexpr int64_t kMostWideProducts = (1 << 24) - 1;

// [1, rows, the rest, C], with the rows of the tensor itself.
Shape as_image(const Shape& shape) {
  const int64_t rows = row_count(shape);
  return {1, rows, element_count(shape) / shape.back() / rows, shape.back()};
}

double padded_share(const WindowAxis& axis, int64_t inputs, int64_t outputs) {
  int64_t padded = 0;
  for (int64_t k = 0; k < axis.size; ++k) {
    padded += std::clamp<int64_t>(ceil_div(-axis.tap(0, k), axis.stride), 0, outputs) +
              std::clamp<int64_t>(ceil_div(axis.tap(outputs - 1, k) - inputs + 1, axis.stride), 0,
                                  outputs);
  }
  return static_cast<double>(padded) / std::max<int64_t>(axis.size * outputs, 1);
}

// The layer's output before any table.
const TensorType& own_output(const Layer& layer) {
  const auto* tabled = layer.node.as<TabledLayer>();
  return tabled ? tabled->between : layer.output();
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
  const auto* tabled = layer.node.as<TabledLayer>();
  const Op* const own = (tabled ? tabled->layer : layer.node.op).get();
  if (const auto* linear = dynamic_cast<const Linear*>(own)) {
    input = as_image(input);
    output = as_image(output);
    activation = linear->clamp;
  } else if (const auto* conv = dynamic_cast<const Conv2d*>(own)) {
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

double ConvShape::padded_rows() const {
  return padded_share(window.y, input_height, output_height);
}
double ConvShape::padded_columns() const {
  return padded_share(window.x, input_width, output_width);
}

bool ConvShape::offsets_fit() const {
  // A step is counted even where there is only one output or tap to take it from.
  const auto reach = [](const WindowAxis& axis, int64_t input) {
    const int64_t padded = input + std::abs(axis.pad_before) + std::abs(axis.pad_after);
    return static_cast<double>(std::max({padded, axis.span(), axis.stride, axis.dilation}));
  };
  const auto pixel_bytes = static_cast<double>(input_channels * byte_size(DType::Int16));
  return reach(window.y, input_height) * reach(window.x, input_width) * pixel_bytes <= INT32_MAX;
}

Kernel for_all_images(const Layer& layer, Kernel kernel) {
  const double images = kernel.per_image ? layer.output().shape[0] : 1;
  kernel.cycles *= images;
  kernel.stalls *= images;
  return kernel;
}

Convolution::Convolution(const Layer& layer)
    : ConvShape(layer),
      dtype(layer.input().dtype),
      input_zero_point(layer.input().zero_point()),
      output_zero_point(own_output(layer).zero_point()),
      clamp(activation.codes(own_output(layer))),
      weights(reshaped(layer.constant(1).value(),
                       {output_channels, window.y.size, window.x.size, input_channels / groups})),
      bias(layer.constant(2).value().integers()) {
  THIMBLE_ASSERT(layer.output().dtype == dtype && weights.dtype() == DType::Int8);
  for (int64_t& value : bias) value = std::clamp(value, -kMostBias, kMostBias);
  if (dtype == DType::Int16 && depth() > kMostWideProducts) {
    user_error("it sums {} products of 16 bits, and the limit is {}. Split it, or use 8 bits",
               depth(), kMostWideProducts);
  }
  multipliers = weighted::multipliers(layer.input(), layer.input(1), own_output(layer));
  if (const auto* tabled = layer.node.as<TabledLayer>()) {
    table = Array::from_integers({DType::Int8, {256}},
                                 tabled->function.table(tabled->between, layer.output()));
  }
}

int32_t Convolution::folded_bias(int64_t channel) const {
  const std::span<const int8_t> taps = filter(channel);
  const int64_t sum = std::accumulate(taps.begin(), taps.end(), int64_t{0});
  return static_cast<int32_t>(bias[channel] - input_zero_point * sum);
}

SumRange Convolution::sum_range(int64_t channel) const {
  int64_t positive = 0;
  int64_t negative = 0;
  for (const int8_t weight : filter(channel)) (weight > 0 ? positive : negative) += weight;
  const int64_t below = lowest_value(dtype) - input_zero_point;
  const int64_t above = highest_value(dtype) - input_zero_point;
  return {bias[channel] + positive * below + negative * above,
          bias[channel] + positive * above + negative * below};
}

}  // namespace thimble
