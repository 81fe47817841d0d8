// Convolutions, matrix products, pools and softmax.

#include "compiler/import/support/weights.h"
#include "compiler/import/tflite/layer.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/pool2d.h"
#include "compiler/ops/softmax.h"

namespace thimble::tflite {
namespace {

Shape four_axes(Shape shape, std::string_view what) {
  if (shape.size() != 4) user_error("its {} {} should have 4 axes", what, to_string(shape));
  return shape;
}

Window padded(const Window& window, schema::Padding padding, const Shape& image) {
  if (padding == schema::Padding::Valid) return window;
  if (padding != schema::Padding::Same) {
    user_error("its padding {} is neither SAME nor VALID", static_cast<int>(padding));
  }
  return {window.y.padded_same(image[1]), window.x.padded_same(image[2])};
}

std::optional<Array> read_bias(Layer& layer, size_t i) {
  if (!layer.has_input(i)) return std::nullopt;
  const Scope& scope = layer.scope();
  const schema::Tensor& stored = scope.tensor(layer.input_index(i));
  return scope.file.is_constant(stored) ? scope.file.codes(stored) : layer.constant(i, "bias");
}

template <typename Options>
void convolve(Layer& layer, const Array& weights) {
  const auto& options = layer.options<Options>();
  const Shape image = four_axes(layer.input_type(0).shape, "input");
  const Shape& kernel = weights.shape();
  const auto inputs =
      source::weighted_inputs(layer.builder(), layer.input(0), weights, read_bias(layer, 2));
  Conv2d op;
  op.window = padded({{kernel[1], options.stride_y(), options.dilation_y()},
                      {kernel[2], options.stride_x(), options.dilation_x()}},
                     options.padding(), image);
  op.groups = image[3] / kernel[3];
  op.clamp = to_clamp(options.activation());
  layer.finish(op, inputs);
}

void conv(Layer& layer) {
  const Array weights = layer.constant(1, "weights");
  four_axes(weights.shape(), "weights");
  convolve<schema::ConvOptions>(layer, weights);
}

// The multiplier in the options repeats what the shapes say, and some converters leave it 0.
void depthwise_conv(Layer& layer) {
  const Array weights = layer.constant(1, "weights");
  if (four_axes(weights.shape(), "weights")[0] != 1) {
    user_error("its weights {} should be [1, height, width, channels]", to_string(weights.shape()));
  }
  convolve<schema::DepthwiseOptions>(layer, transposed(weights, {3, 1, 2, 0}));
}

void fully_connected(Layer& layer) {
  const auto& options = layer.options<schema::DenseOptions>();
  if (options.weights_format() != 0) user_error("its weights_format is shuffled, not DEFAULT");
  const Array weights = layer.constant(1, "weights");
  const TensorType input = layer.input_type(0);
  if (weights.shape().size() != 2 || weights.size() == 0 ||
      input.elements() % weights.shape()[1] != 0) {
    user_error("the weights {} do not fit an input {}", to_string(weights.shape()),
               to_string(input.shape));
  }
  const int64_t depth = weights.shape()[1];
  TensorId x = layer.input(0);
  if (!options.keep_axes()) x = layer.builder().reshape(x, {input.elements() / depth, depth});
  const auto inputs = source::weighted_inputs(layer.builder(), x, weights, read_bias(layer, 2));
  const auto quantization = layer.builder().type(inputs[1]).quantization;
  Linear op;
  op.clamp = to_clamp(options.activation());
  op.float32_scale_product = quantization && !quantization->per_channel();
  layer.finish(op, inputs);
}

Converter pool(Pool2d::Kind kind) {
  return [kind](Layer& layer) {
    const auto& options = layer.options<schema::PoolOptions>();
    const TensorType input = layer.input_type(0);
    Pool2d op;
    op.kind = kind;
    op.window =
        padded({{options.size_y(), options.stride_y()}, {options.size_x(), options.stride_x()}},
               options.padding(), four_axes(input.shape, "input"));
    op.clamp = to_clamp(options.activation());
    layer.set_output(layer.builder().add(op, {layer.input(0)}));
  };
}

void softmax(Layer& layer) {
  Softmax op;
  op.beta = layer.options<schema::SoftmaxOptions>().beta();
  layer.finish(op, {layer.input(0)});
}

}  // namespace

Converters network_converters() {
  using enum schema::Builtin;
  return {
      {AVERAGE_POOL_2D, pool(Pool2d::Kind::Average)},
      {CONV_2D, conv},
      {DEPTHWISE_CONV_2D, depthwise_conv},
      {FULLY_CONNECTED, fully_connected},
      {MAX_POOL_2D, pool(Pool2d::Kind::Max)},
      {SOFTMAX, softmax},
  };
}

}  // namespace thimble::tflite
