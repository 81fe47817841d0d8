#include <algorithm>
#include <cmath>

#include "compiler/ops/batch_matmul.h"
#include "compiler/ops/binary.h"
#include "compiler/ops/norm.h"
#include "compiler/ops/reshape.h"
#include "compiler/ops/softmax.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/leading_steps.h"
#include "compiler/passes/support/operators.h"

namespace thimble {
namespace {

// scale * x + shift, by index of the last axis.
struct ChannelAffine {
  TensorId x = 0;
  std::vector<float> scale;
  std::vector<float> shift;

  bool is_uniform_scale() const {
    return std::ranges::count(scale, scale[0]) == std::ssize(scale) &&
           std::ranges::count(shift, 0.0F) == std::ssize(shift);
  }
};

std::optional<ChannelAffine> binary_as_affine(Rewriter& r, const Node& node, const Binary& op) {
  const bool constant_first = r.value(node.inputs[0]).has_value();
  const std::optional<Array> constant = r.value(node.inputs[constant_first ? 0 : 1]);
  const TensorType type = r.type(node.output());
  ChannelAffine affine{node.inputs[constant_first ? 1 : 0]};
  if (!constant || r.type(affine.x) != type || constant->shape().empty() ||
      constant->size() != type.shape.back() || constant->shape().back() != constant->size()) {
    return std::nullopt;
  }
  const Array values = to_float(*constant);
  const float alpha = op.kind == Binary::Kind::Sub ? -op.alpha : op.alpha;
  for (const float c : values.values<float>()) {
    if (op.kind == Binary::Kind::Add || op.kind == Binary::Kind::Sub) {
      affine.scale.push_back(constant_first ? alpha : 1);
      affine.shift.push_back(constant_first ? c : alpha * c);
    } else if (op.kind == Binary::Kind::Mul || (op.kind == Binary::Kind::Div && !constant_first)) {
      affine.scale.push_back(op.kind == Binary::Kind::Mul ? c : 1 / c);
      affine.shift.push_back(0);
    } else {
      return std::nullopt;
    }
    if (!std::isfinite(affine.scale.back() + affine.shift.back())) return std::nullopt;
  }
  return affine;
}

// What a float node does before it clamps or applies another function.
std::optional<ChannelAffine> leading_affine(Rewriter& r, const Node& node) {
  const TensorType type = r.type(node.output());
  if (!type.is_float() || type.shape.empty() || type.elements() == 0) return std::nullopt;
  if (const auto* op = node.as<Binary>()) return binary_as_affine(r, node, *op);
  const auto* const program = node.as<Pointwise>();
  if (program == nullptr || r.type(node.inputs[0]) != type) return std::nullopt;
  const LeadingSteps steps(*program);
  if (steps.scale == 1 && steps.shift == 0) return std::nullopt;
  const auto channels = static_cast<size_t>(type.shape.back());
  return ChannelAffine{node.inputs[0], std::vector(channels, steps.scale),
                       std::vector(channels, steps.shift)};
}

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
    if (!affine.is_uniform_scale() || affine.scale[0] <= 0) return std::nullopt;
    BatchMatmul scaled = *op;
    scaled.alpha *= affine.scale[0];
    return r.redo(*layer, make_op(scaled), layer->inputs, {&node});
  }

  const bool is_norm = layer->as<Norm>() && r.value(layer->inputs[1]) && r.value(layer->inputs[2]);
  if (!is_norm && !has_constant_weights(r.graph(), *layer)) return std::nullopt;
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
  if (!folded) return std::nullopt;
  if (const auto* program = node.as<Pointwise>()) {
    return LeadingSteps(*program).finish(r, node, *folded);
  }
  const Clamp clamp = node.as<Binary>()->clamp;
  if (clamp == Clamp{}) return folded;
  return r.add(Pointwise::of(Function::Clamp, clamp.min, clamp.max), {*folded});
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

std::optional<TensorId> fold_forward(Rewriter& r, const Node& node) {
  const auto* const matmul = node.as<BatchMatmul>();
  const auto* const softmax = node.as<Softmax>();
  const size_t operands = matmul != nullptr ? 2 : softmax != nullptr ? 1 : 0;
  for (size_t i = 0; i < operands; ++i) {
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

}  // namespace

Graph fold_affine(Graph graph) {
  return Rewriter::apply(std::move(graph), [](Rewriter& r, const Node& node) {
    const std::optional<TensorId> folded = fold_backward(r, node);
    return folded ? folded : fold_forward(r, node);
  });
}

}  // namespace thimble
