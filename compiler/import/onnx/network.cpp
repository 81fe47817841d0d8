// Convolutions, pools, resizing and matrix products.

#include <algorithm>
#include <cmath>

#include "compiler/import/onnx/layer.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/pool2d.h"
#include "compiler/ops/resize.h"
#include "compiler/ops/transposed_conv2d.h"

namespace thimble::onnx {
namespace {

// The extents of input i after its first two axes.
Shape spatial_extents(Layer& layer, size_t i) {
  const Shape shape = layer.shape(i);
  if ((shape.size() != 3 && shape.size() != 4) || shape.size() != layer.shape(0).size()) {
    user_error("its input {} has the shape {}; only 1 or 2 spatial axes are supported", i,
               to_string(shape));
  }
  return {shape.begin() + 2, shape.end()};
}

std::vector<int64_t> per_axis(Layer& layer, const std::string& name, const Shape& fallback) {
  std::vector<int64_t> values = layer.integers(name, fallback);
  if (values.size() != fallback.size()) {
    user_error("its {} {} should be {} numbers", name, to_string(values), fallback.size());
  }
  return values;
}

// One for each spatial axis, with the explicit padding.
std::vector<WindowAxis> window_axes(Layer& layer, const Shape& kernel) {
  const size_t count = kernel.size();
  const auto sizes = per_axis(layer, "kernel_shape", kernel);
  const auto strides = per_axis(layer, "strides", Shape(count, 1));
  const auto dilations = per_axis(layer, "dilations", Shape(count, 1));
  const auto pads = per_axis(layer, "pads", Shape(2 * count, 0));
  std::vector<WindowAxis> axes;
  for (size_t i = 0; i < count; ++i) {
    axes.push_back({sizes[i], strides[i], dilations[i], pads[i], pads[count + i]});
    axes.back().check();
  }
  return axes;
}

enum class AutoPad : uint8_t { Explicit, Valid, SameUpper, SameLower };

AutoPad auto_pad(Layer& layer) {
  const std::string mode = layer.text("auto_pad", "NOTSET");
  if (mode == "VALID") return AutoPad::Valid;
  if (mode == "SAME_UPPER") return AutoPad::SameUpper;
  if (mode == "SAME_LOWER") return AutoPad::SameLower;
  if (!mode.empty()) layer.require("auto_pad", "NOTSET");
  return AutoPad::Explicit;
}

Window as_window(const std::vector<WindowAxis>& axes) {
  return {axes[0], axes.size() > 1 ? axes[1] : WindowAxis{}};
}

Window sliding_window(Layer& layer, const Shape& kernel) {
  const Shape image = spatial_extents(layer, 0);
  std::vector<WindowAxis> axes = window_axes(layer, kernel);
  const AutoPad mode = auto_pad(layer);
  for (size_t i = 0; i < axes.size() && mode != AutoPad::Explicit; ++i) {
    axes[i].pad_before = axes[i].pad_after = 0;
    if (mode != AutoPad::Valid) axes[i] = axes[i].padded_same(image[i]);
    if (mode == AutoPad::SameLower) std::swap(axes[i].pad_before, axes[i].pad_after);
  }
  return as_window(axes);
}

// Applies an NHWC operator to input 0.
template <typename T>
TensorId on_image(Builder& b, Layer& layer, const T& op, std::vector<TensorId> operands = {}) {
  operands.insert(operands.begin(), compose::to_nhwc(b, layer.input(0)));
  return compose::from_nhwc(b, b.add(op, operands), static_cast<int>(layer.shape().size()));
}

TensorId bias_or_zeros(Builder& b, Layer& layer, int64_t channels) {
  return layer.has_input(2) ? layer.input(2) : source::filled(b, DType::Float32, {channels}, 0);
}

TensorId conv(Builder& b, Layer& layer) {
  Conv2d op;
  op.window = sliding_window(layer, spatial_extents(layer, 1));
  op.groups = layer.integer("group", 1);
  const TensorId weights = compose::to_nhwc(b, layer.weights(1));
  return on_image(b, layer, op, {weights, bias_or_zeros(b, layer, layer.shape(1)[0])});
}

TensorId transposed_conv(Builder& b, Layer& layer) {
  const Shape image = spatial_extents(layer, 0);
  std::vector<WindowAxis> axes = window_axes(layer, spatial_extents(layer, 1));
  const auto extra = per_axis(layer, "output_padding", Shape(axes.size(), 0));
  const auto wanted = per_axis(layer, "output_shape", image);
  const AutoPad mode = auto_pad(layer);
  for (size_t i = 0; i < axes.size(); ++i) {
    WindowAxis& axis = axes[i];
    if (mode == AutoPad::Valid) axis.pad_before = axis.pad_after = 0;
    if (layer.has("output_shape") || mode == AutoPad::SameUpper || mode == AutoPad::SameLower) {
      const int64_t extent = layer.has("output_shape") ? wanted[i] : image[i] * axis.stride;
      const int64_t total = (image[i] - 1) * axis.stride + axis.span() + extra[i] - extent;
      axis.pad_before = std::max<int64_t>(total + (mode == AutoPad::SameUpper ? 0 : 1), 0) / 2;
      axis.pad_after = total - axis.pad_before;
    }
    axis.pad_after -= extra[i];
  }
  TransposedConv2d op;
  op.window = as_window(axes);
  op.groups = layer.integer("group", 1);
  // From [C, kH, kW, O / groups] to [O, kH, kW, C / groups].
  TensorId weights = compose::to_nhwc(b, layer.weights(1));
  const Shape s = b.shape(weights);
  weights =
      b.transpose(source::reshape(b, weights, {op.groups, -1, s[1], s[2], s[3]}), {0, 4, 2, 3, 1});
  weights = source::reshape(b, weights, {op.groups * s[3], s[1], s[2], -1});
  return on_image(b, layer, op, {weights, bias_or_zeros(b, layer, op.groups * s[3])});
}

// With ceil_mode, a last window that starts inside the input may hang over its padding.
int64_t overhang(const WindowAxis& axis, int64_t input) {
  const int64_t next_start = axis.tap(axis.output_extent(input), 0);
  const int64_t missing = next_start + axis.span() - input - axis.pad_after;
  return next_start < input && missing < axis.stride ? missing : 0;
}

Converter pool(Pool2d::Kind kind) {
  return giving([kind](Builder& b, Layer& layer) {
    Shape image = spatial_extents(layer, 0);
    Pool2d op;
    op.kind = kind;
    op.window = sliding_window(layer, Shape(image.size(), 0));
    if (kind == Pool2d::Kind::Average) {
      op.count_padding = layer.integer("count_include_pad", 0) != 0 &&
                         (op.window.y.padded() || op.window.x.padded());
    }
    layer.ignore("storage_order");  // of the indices, which are refused
    if (layer.integer("ceil_mode", 0) != 0 && auto_pad(layer) == AutoPad::Explicit) {
      image.resize(2, 1);
      op.overhang = {overhang(op.window.y, image[0]), overhang(op.window.x, image[1])};
      op.window.y.pad_after += op.overhang[0];
      op.window.x.pad_after += op.overhang[1];
    }
    return on_image(b, layer, op);
  });
}

// The new extent of each axis, and its output pixels per input pixel.
struct Stretch {
  Shape shape;
  std::vector<float> scales;
};

Stretch read_stretch(Layer& layer) {
  const Shape from = layer.shape();
  const Permutation all = identity_permutation(from.size());
  const auto axes =
      source::normalize_axes(layer.integers("axes", {all.begin(), all.end()}), from.size());
  const bool by_size = layer.has_input(3) && element_count(layer.shape(3)) > 0;
  std::vector<float> numbers;
  if (layer.has("scales")) {
    numbers = layer.attribute<std::vector<float>>("scales");
  } else {
    const size_t scales = layer.opset() < 11 ? 1 : 2;
    const Array given = to_float(layer.constant(by_size ? 3 : scales, "scales or sizes"));
    numbers.assign(given.values<float>().begin(), given.values<float>().end());
  }
  if (numbers.size() != axes.size()) {
    user_error("it has {} scales or sizes for {} axes", numbers.size(), axes.size());
  }
  Stretch result{from, std::vector<float>(from.size(), 1)};
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto extent = static_cast<float>(from[axes[i]]);
    const float size = by_size ? numbers[i] : numbers[i] * extent;
    if (!(size >= 1 && size <= kMaxElements) || extent == 0) {
      user_error("it resizes an axis of {} to {}", extent, size);
    }
    result.shape[axes[i]] = static_cast<int64_t>(size);
    result.scales[axes[i]] = by_size ? size / extent : numbers[i];
  }
  check_limits(result.shape);
  return result;
}

Resize read_resize_modes(Layer& layer) {
  static const std::map<std::string, Resize::Rounding> kRoundings{
      {"floor", Resize::Rounding::Floor},
      {"ceil", Resize::Rounding::Ceil},
      {"round_prefer_floor", Resize::Rounding::HalfDown},
      {"round_prefer_ceil", Resize::Rounding::HalfUp}};
  const bool old = layer.opset() < 11;
  Resize op;
  if (layer.text("mode", "nearest") == "linear") {
    op.kind = Resize::Kind::Bilinear;
  } else {
    layer.require("mode", "nearest");
  }
  layer.require("antialias", 0);
  layer.require("keep_aspect_ratio_policy", "stretch");
  // These concern only modes that are refused.
  for (const char* name : {"cubic_coeff_a", "exclude_outside", "extrapolation_value"}) {
    layer.ignore(name);
  }
  const std::string rounding = layer.text("nearest_mode", old ? "floor" : "round_prefer_floor");
  if (!kRoundings.contains(rounding)) user_error("its nearest_mode '{}' is unknown", rounding);
  op.rounding = kRoundings.at(rounding);

  const std::string mode =
      layer.text("coordinate_transformation_mode", old ? "asymmetric" : "half_pixel");
  if (mode == "half_pixel" || mode == "pytorch_half_pixel") {
    op.coordinates = Resize::Coordinates::HalfPixel;
  } else if (mode == "align_corners") {
    op.coordinates = Resize::Coordinates::AlignCorners;
  } else if (mode == "tf_half_pixel_for_nn" && rounding == "floor" &&
             op.kind == Resize::Kind::Nearest) {
    op.coordinates = Resize::Coordinates::HalfPixel;
    op.rounding = Resize::Rounding::HalfUp;
  } else if (mode != "asymmetric") {
    user_error("its coordinate_transformation_mode '{}' is not supported", mode);
  }
  return op;
}

// Resizes the axis `first` and the next, if there is one. The others stand as batch and channels.
TensorId resize_pair(Builder& b, TensorId x, Resize op, const Stretch& stretch, int first) {
  Shape shape = b.shape(x);
  const bool pair = first + 1 < std::ssize(shape);
  const auto step = [&](int axis) {
    const auto outputs = static_cast<float>(stretch.shape[axis]);
    const auto inputs = static_cast<float>(shape[axis]);
    if (stretch.scales[axis] == outputs / inputs) return 0.0F;
    if (op.coordinates == Resize::Coordinates::AlignCorners) {
      user_error("with align_corners, its scale {} must give a whole size", stretch.scales[axis]);
    }
    return 1 / stretch.scales[axis];
  };
  op.height = stretch.shape[first];
  op.step_y = step(first);
  op.width = pair ? stretch.shape[first + 1] : 1;
  op.step_x = pair ? step(first + 1) : 0;
  if (first == 2 && shape.size() <= 4) {
    return compose::from_nhwc(b, b.add(op, {compose::to_nhwc(b, x)}), b.type(x).rank());
  }
  const int64_t batch = element_count(std::span(shape).first(first));
  x = b.add(op, {source::reshape(b, x, {batch, shape[first], pair ? shape[first + 1] : 1, -1})});
  std::copy_n(stretch.shape.begin() + first, pair ? 2 : 1, shape.begin() + first);
  return b.reshape(x, shape);
}

TensorId resize(Builder& b, Layer& layer) {
  const Resize op = read_resize_modes(layer);
  Stretch stretch = read_stretch(layer);
  const bool pytorch = layer.text("coordinate_transformation_mode", "") == "pytorch_half_pixel";
  TensorId x = layer.input();
  const int rank = b.type(x).rank();
  for (int axis = 0; axis < rank; ++axis) {
    if (!pytorch || stretch.shape[axis] != 1) continue;
    x = compose::slice(b, x, axis, 0, 1);
    stretch.scales[axis] = 1;
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (stretch.scales[axis] == 1) continue;
    // The width alone of an NCHW image is still best resized as that of an image.
    if (rank == 4 && axis == 3 && stretch.scales[2] == 1) --axis;
    x = resize_pair(b, x, op, stretch, axis++);
  }
  return x;
}

// A constant with scales that Linear cannot use is taken as floats.
TensorId matmul(Builder& b, Layer& layer) {
  const TensorType right = b.type(layer.weights(1));
  const bool usable = right.quantization && right.rank() == 2 && !b.value(layer.input(0)) &&
                      (!right.quantization->per_channel() ||
                       (right.quantization->axis == 1 && right.quantization->zero_point == 0));
  return compose::matmul(b, layer.input(0), usable ? layer.weights(1) : layer.input(1));
}

TensorId gemm(Builder& b, Layer& layer) {
  const float alpha = layer.real("alpha", 1);
  const float beta = layer.real("beta", 1);
  const auto turned = [&](TensorId x, bool turn) {
    if (b.type(x).rank() < 2) user_error("its operand {} is no matrix", to_string(b.shape(x)));
    return turn ? source::swap_axes(b, x, -2, -1) : x;
  };
  const bool by_rows = layer.integer("transB", 0) != 0;
  const TensorId x = turned(layer.input(0), layer.integer("transA", 0) != 0);
  const TensorId weights = turned(layer.weights(1), !by_rows);
  const int64_t channels = source::extent_of(b, weights, -2);
  const TensorId bias = source::scaled(b, bias_or_zeros(b, layer, channels), beta);
  const Shape offsets = b.shape(bias);
  if (alpha == 1 && b.value(weights) && b.type(weights).rank() == 2 && b.value(bias) &&
      (offsets == Shape{channels} || offsets == Shape{1, channels})) {
    return b.add(Linear{}, {x, weights, b.reshape(bias, {channels})});
  }
  const TensorId product =
      source::scaled(b, compose::matmul(b, x, turned(layer.input(1), by_rows)), alpha);
  return layer.has_input(2) ? source::binary(b, Binary::Kind::Add, product, bias) : product;
}

TensorId einsum(Builder& b, Layer& layer) {
  std::vector<TensorId> operands;
  for (size_t i = 0; i < layer.input_count(); ++i) operands.push_back(layer.input(i));
  return compose::einsum(b, layer.text("equation"), operands);
}

}  // namespace

Converters network_converters() {
  return {
      {"AveragePool", pool(Pool2d::Kind::Average)},
      {"Conv", giving(conv)},
      {"ConvTranspose", giving(transposed_conv)},
      {"Einsum", giving(einsum)},
      {"Gemm", giving(gemm)},
      {"MatMul", giving(matmul)},
      {"MaxPool", moving(pool(Pool2d::Kind::Max))},
      {"Resize", moving(giving(resize))},
      {"Upsample", moving(giving(resize))},
  };
}

}  // namespace thimble::onnx
