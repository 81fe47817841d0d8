// The outputs of one stride of a transposed 1-D convolution all read the same few inputs, and lie
// side by side in memory. So they are the channels of one step of an ordinary convolution. The
// same holds along the rows of an image, where windows do not overlap.

#include <algorithm>
#include <utility>

#include "compiler/ops/conv2d.h"
#include "compiler/ops/strided_copy.h"
#include "compiler/ops/transposed_conv2d.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/rewriter.h"

namespace thimble {
namespace {

// A constant of that shape, with the scales of `like` repeated along its first axis.
Array with_repeated_scales(const Array& like, Shape shape, const std::vector<int64_t>& codes) {
  TensorType type = like.type();
  if (type.is_quantized() && type.quantization->per_channel()) {
    std::vector<float>& scales = type.quantization->scales;
    for (int64_t i = 0; std::ssize(scales) < shape[0]; ++i) scales.push_back(float{scales[i]});
  }
  type.shape = std::move(shape);
  return Array::from_integers(type, codes);
}

// Each column of the window becomes filters of its own.
TensorId widen_image(Rewriter& r, const Node& node, const Array& weights, const Array& bias) {
  TransposedConv2d wide = *node.as<TransposedConv2d>();
  const int64_t columns = std::exchange(wide.window.x, {}).size;
  const Shape& shape = weights.shape();
  const int64_t depth = shape[3];
  const std::vector<int64_t> codes = weights.integers();
  const std::vector<int64_t> offsets = bias.integers();
  std::vector<int64_t> wide_codes;
  std::vector<int64_t> wide_offsets;
  for (int64_t column = 0; column < columns; ++column) {
    wide_offsets.insert(wide_offsets.end(), offsets.begin(), offsets.end());
    for (int64_t at = column * depth; at < std::ssize(codes); at += columns * depth)
      wide_codes.insert(wide_codes.end(), codes.begin() + at, codes.begin() + at + depth);
  }
  const int64_t channels = columns * shape[0];
  const TensorId cells =
      r.redo(node, make_op(wide),
             {node.inputs[0],
              r.constant(with_repeated_scales(weights, {channels, shape[1], 1, depth}, wide_codes)),
              r.constant(with_repeated_scales(bias, {channels}, wide_offsets))});
  return r.reshape(cells, r.shape(node.output()));
}

std::optional<TensorId> widen(Rewriter& r, const Node& node) {
  const auto* transposed = node.as<TransposedConv2d>();
  if (transposed == nullptr) return std::nullopt;
  const auto& [axis, across] = transposed->window;
  const std::optional<Array> weights = r.value(node.inputs[1]);
  const std::optional<Array> bias = r.value(node.inputs[2]);
  const Shape input = r.shape(node.inputs[0]);
  const Shape output = r.shape(node.output());
  if (!weights || !bias || !weights->type().is_quantized() || transposed->groups != 1)
    return std::nullopt;
  if (across.size > 1 && across == WindowAxis{across.size, across.size})
    return widen_image(r, node, *weights, *bias);
  if (input[2] != 1 || output[2] != 1 || across != WindowAxis{} || axis.stride == 1)
    return std::nullopt;
  // Some channels may lack a tap, which becomes zeros. A few filters leave the other kernels idle,
  // and are worth more of those.
  const int64_t taps = ceil_div(axis.span(), axis.stride);
  const int64_t filters = output[3];
  const double growth = static_cast<double>(taps * axis.stride) / static_cast<double>(axis.size);
  const int64_t skipped = axis.pad_before / axis.stride;
  if (growth > (filters < 4 ? 4 : 1.25) || axis.pad_before < 0 || skipped >= taps)
    return std::nullopt;

  const std::vector<int64_t> codes = weights->integers();
  const std::vector<int64_t> offsets = bias->integers();
  std::vector<int64_t> wide_codes;
  std::vector<int64_t> wide_offsets;
  for (int64_t phase = 0; phase < axis.stride; ++phase) {
    wide_offsets.insert(wide_offsets.end(), offsets.begin(), offsets.end());
    for (int64_t i = 0; i < filters * taps; ++i) {
      const int64_t spread = phase + (taps - 1 - i % taps) * axis.stride;
      const bool meets = spread % axis.dilation == 0 && spread < axis.span();
      const int64_t first = (i / taps * axis.size + spread / axis.dilation) * input[3];
      for (int64_t c = 0; c < input[3]; ++c) wide_codes.push_back(meets ? codes[first + c] : 0);
    }
  }
  const int64_t channels = axis.stride * filters;
  Conv2d conv;
  conv.clamp = transposed->clamp;
  conv.window.y.size = taps;
  conv.window.y.pad_before = taps - 1 - skipped;
  conv.window.y.pad_after = std::max<int64_t>(
      {ceil_div(axis.pad_before + output[1], axis.stride) - input[1], skipped + 1 - input[1], 0});
  const TensorId steps =
      r.redo(node, make_op(conv),
             {node.inputs[0],
              r.constant(with_repeated_scales(*weights, {channels, taps, 1, input[3]}, wide_codes)),
              r.constant(with_repeated_scales(*bias, {channels}, wide_offsets))});
  const int64_t length = r.shape(steps)[1] * axis.stride;
  if (length == output[1]) return r.reshape(steps, output);
  StridedCopy crop;
  crop.shape = output;
  crop.strides = {length * filters, filters, filters, 1};
  crop.start = axis.pad_before % axis.stride * filters;
  return r.add(crop, {steps}, r.type(node.output()));
}

}  // namespace

Graph widen_transposed(Graph graph) { return Rewriter::apply(std::move(graph), widen); }

}  // namespace thimble
