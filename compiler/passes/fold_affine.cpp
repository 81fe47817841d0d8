#include <algorithm>
#include <cmath>

#include "compiler/ops/batch_matmul.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/norm.h"
#include "compiler/ops/reshape.h"
#include "compiler/ops/softmax.h"
#include "compiler/ops/support/weighted.h"
#include "compiler/ops/transpose.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/channel_affine.h"
#include "compiler/passes/support/leading_steps.h"
#include "compiler/passes/support/operators.h"

namespace thimble {
namespace {

// Past these, the weights that took on an input's scale or shift would quantize worse than it does.
constexpr float kWidestInputScales = 4;
constexpr float kLargestInputShift = 8;

// Scales each slice along axis 0. Codes that the source model chose stay as they are.
std::optional<Array> with_scaled_rows(Array weights, const std::vector<float>& scale) {
  if (std::ranges::count(scale, 1.0F) == std::ssize(scale)) return weights;
  TensorType type = weights.type();
  if (!type.quantization) {
    const std::span<float> values = weights.mutable_values<float>();
    const size_t row = values.size() / scale.size();
    for (size_t i = 0; i < values.size(); ++i) values[i] *= scale[i / row];
    return weights;
  }
  const Quantization old = *type.quantization;
  if (old.per_channel() && old.axis != 0) return std::nullopt;
  type.quantization = Quantization{scale, old.zero_point};
  for (int64_t row = 0; row < std::ssize(scale); ++row) {
    float& product = type.quantization->scales[row] *= old.scale(row);
    if (!std::isnormal(product) || product < 0) return std::nullopt;
  }
  return weights.reinterpreted(type);
}

// The producer of affine.x again, giving the affine function of what it gave.
std::optional<TensorId> fold_into_producer(Rewriter& r, const Node& node, ChannelAffine affine) {
  const Node* const layer = r.producer(affine.x);
  if (layer == nullptr || !r.is_private(affine.x)) return std::nullopt;
  if (const Clamp* clamp = clamp_of(*layer->op); clamp && *clamp != Clamp{}) return std::nullopt;

  if (layer->as<Reshape>()) {
    const TensorType from = r.type(layer->inputs[0]);
    if (!from.is_float() || from.shape.empty() || from.shape.back() != std::ssize(affine.scale)) {
      return std::nullopt;
    }
    affine.x = layer->inputs[0];
    if (r.match<Reshape>(affine.x)) return std::nullopt;
    const std::optional<TensorId> folded = fold_into_producer(r, node, std::move(affine));
    return folded ? std::optional(r.redo(*layer, layer->op, {*folded})) : std::nullopt;
  }
  if (const auto* op = layer->as<BatchMatmul>()) {
    if (!affine.factor()) return std::nullopt;
    BatchMatmul scaled = *op;
    scaled.alpha *= affine.scale[0];
    return r.redo(*layer, make_op(scaled), layer->inputs, {&node});
  }

  const bool is_norm = layer->as<Norm>() && r.value(layer->inputs[1]) && r.value(layer->inputs[2]);
  if (!is_norm && !weighted::has_constants(r.graph(), *layer)) return std::nullopt;
  if (!r.type(layer->inputs[0]).is_float()) return std::nullopt;
  const auto weights = with_scaled_rows(r.value(layer->inputs[1]).value(), affine.scale);
  if (!weights) return std::nullopt;
  Array bias = to_float(r.value(layer->inputs[2]).value());
  const std::span<float> values = bias.mutable_values<float>();
  for (size_t c = 0; c < values.size(); ++c) {
    values[c] = values[c] * affine.scale[c] + affine.shift[c];
  }
  r.set_layer(layer->name);
  return r.redo(*layer, layer->op, {layer->inputs[0], r.constant(*weights), r.constant(bias)},
                {&node});
}

std::optional<TensorId> fold_backward(Rewriter& r, const Node& node) {
  const std::optional<ChannelAffine> affine = leading_affine(r, node);
  const std::optional<TensorId> folded =
      affine ? fold_into_producer(r, node, *affine) : std::nullopt;
  return folded ? std::optional(after_affine(r, node, *folded)) : std::nullopt;
}

// A positive factor that a reader can apply itself, seen through copies.
struct Factor {
  const Node* node;
  float value;
  TensorId unscaled;
};

std::optional<Factor> take_factor(Rewriter& r, TensorId id, int copies = 4) {
  const Node* const node = r.producer(id);
  if (node == nullptr || !r.is_private(id) || !r.type(id).is_float()) return std::nullopt;
  if (is_rearrangement(r.graph(), *node) && copies > 0) {
    std::optional<Factor> factor = take_factor(r, node->inputs[0], copies - 1);
    if (factor) factor->unscaled = r.redo(*node, node->op, {factor->unscaled});
    return factor;
  }
  const auto* const program = node->as<Pointwise>();
  if (program == nullptr || !r.type(node->inputs[0]).is_float()) return std::nullopt;
  const LeadingSteps steps(*program);
  if (!steps.is_affine() || steps.shift != 0 || steps.scale <= 0) return std::nullopt;
  return Factor{node, steps.scale, node->inputs[0]};
}

std::optional<TensorId> fold_factor(Rewriter& r, const Node& node) {
  const auto* const matmul = node.as<BatchMatmul>();
  const auto* const softmax = node.as<Softmax>();
  for (size_t i = 0; i < (matmul != nullptr ? 2 : 1); ++i) {
    const std::optional<Factor> factor = take_factor(r, node.inputs[i]);
    if (!factor) continue;
    std::vector<TensorId> inputs = node.inputs;
    inputs[i] = factor->unscaled;
    const auto scaled = [&]<typename T>(T op, float T::* member) {
      op.*member *= factor->value;
      return r.redo(node, make_op(op), inputs, {factor->node});
    };
    return matmul != nullptr ? scaled(*matmul, &BatchMatmul::alpha)
                             : scaled(*softmax, &Softmax::beta);
  }
  return std::nullopt;
}

// The affine function by which a layer's input was made, seen through its way to NHWC.
std::optional<ChannelAffine> input_affine(Rewriter& r, TensorId id, int axis, const Node*& source,
                                          int copies = 2) {
  const Node* const node = r.producer(id);
  if (node == nullptr || !r.is_private(id)) return std::nullopt;
  if (!is_rearrangement(r.graph(), *node)) {
    source = node;
    const std::optional<ChannelAffine> affine = leading_affine(r, *node, axis);
    return affine && affine->is_all ? affine : std::nullopt;
  }
  const Shape from = r.shape(node->inputs[0]);
  if (const auto* op = node->as<Transpose>()) {
    axis = static_cast<int>(from.size()) - 1 - op->permutation.rbegin()[axis];
  } else if (!node->as<Reshape>() || axis != 0 || from.empty() ||
             from.back() != r.shape(id).back()) {
    return std::nullopt;
  }
  if (copies == 0) return std::nullopt;
  std::optional<ChannelAffine> affine = input_affine(r, node->inputs[0], axis, source, copies - 1);
  if (affine) affine->x = r.redo(*node, node->op, {affine->x});
  return affine;
}

// As when a model normalizes its own input.
std::optional<TensorId> fold_into_reader(Rewriter& r, const Node& node) {
  const auto* const conv = node.as<Conv2d>();
  if (!weighted::has_constants(r.graph(), node)) return std::nullopt;
  Array weights = r.value(node.inputs[1]).value();
  const Node* source = nullptr;
  const std::optional<ChannelAffine> affine = input_affine(r, node.inputs[0], 0, source);
  if (!affine || !weights.type().is_float()) return std::nullopt;
  // Padding is not shifted.
  if (conv != nullptr && affine->shifts() && (conv->window.y.padded() || conv->window.x.padded()))
    return std::nullopt;
  const auto magnitude = [](float value) { return std::abs(value); };
  const auto [least, most] = std::ranges::minmax(affine->scale, {}, magnitude);
  if (std::abs(most) > kWidestInputScales * std::abs(least) ||
      std::abs(std::ranges::max(affine->shift, {}, magnitude)) > kLargestInputShift) {
    return std::nullopt;
  }

  Array bias = to_float(r.value(node.inputs[2]).value());
  const std::span<float> sums = bias.mutable_values<float>();
  const std::span<float> values = weights.mutable_values<float>();
  const int64_t depth = weights.shape().back();
  const int64_t group_size = weights.size() / (conv != nullptr ? conv->groups : 1);
  const int64_t filter_size = weights.size() / bias.size();
  for (int64_t i = 0; i < weights.size(); ++i) {
    const int64_t channel = i / group_size * depth + i % depth;
    sums[i / filter_size] += values[i] * affine->shift[channel];
    values[i] *= affine->scale[channel];
  }
  r.set_layer(node.name);
  return r.redo(node, node.op, {affine->x, r.constant(weights), r.constant(bias)}, {source});
}

}  // namespace

Graph fold_affine(Graph graph) {
  return Rewriter::apply(std::move(graph), [](Rewriter& r, const Node& node) {
    if (node.as<BatchMatmul>() || node.as<Softmax>()) return fold_factor(r, node);
    return node.as<Conv2d>() || node.as<Linear>() ? fold_into_reader(r, node)
                                                  : fold_backward(r, node);
  });
}

}  // namespace thimble
