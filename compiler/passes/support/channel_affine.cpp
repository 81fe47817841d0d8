#include "compiler/passes/support/channel_affine.h"

#include <algorithm>
#include <cmath>

#include "compiler/ops/binary.h"
#include "compiler/passes/support/leading_steps.h"

namespace thimble {
namespace {

std::optional<ChannelAffine> binary_as_affine(Rewriter& r, const Node& node, const Binary& op,
                                              int axis) {
  const bool constant_first = r.value(node.inputs[0]).has_value();
  const std::optional<Array> constant = r.value(node.inputs[constant_first ? 0 : 1]);
  const TensorType type = r.type(node.output());
  ChannelAffine affine{.x = node.inputs[constant_first ? 1 : 0], .is_all = op.clamp == Clamp{}};
  if (!constant || r.type(affine.x) != type || constant->type().rank() <= axis ||
      constant->size() != type.shape.rbegin()[axis] ||
      constant->size() != constant->shape().rbegin()[axis]) {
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

}  // namespace

bool ChannelAffine::shifts() const { return std::ranges::count(shift, 0.0F) != std::ssize(shift); }

std::optional<float> ChannelAffine::factor() const {
  const bool is_even = std::ranges::count(scale, scale[0]) == std::ssize(scale);
  return is_even && scale[0] > 0 && !shifts() ? std::optional(scale[0]) : std::nullopt;
}

std::optional<ChannelAffine> leading_affine(Rewriter& r, const Node& node, int axis) {
  const auto* const binary = node.as<Binary>();
  const auto* const program = node.as<Pointwise>();
  if (binary == nullptr && program == nullptr) return std::nullopt;
  const TensorType type = r.type(node.output());
  if (!type.is_float() || type.rank() <= axis || type.elements() == 0) return std::nullopt;
  if (binary != nullptr) return binary_as_affine(r, node, *binary, axis);
  const LeadingSteps steps(*program);
  if (r.type(node.inputs[0]) != type || (steps.scale == 1 && steps.shift == 0)) return std::nullopt;
  const auto channels = static_cast<size_t>(type.shape.rbegin()[axis]);
  return ChannelAffine{node.inputs[0], std::vector(channels, steps.scale),
                       std::vector(channels, steps.shift), steps.is_affine()};
}

TensorId after_affine(Rewriter& r, const Node& node, TensorId x) {
  if (const auto* program = node.as<Pointwise>()) return LeadingSteps(*program).finish(r, node, x);
  const Clamp clamp = node.as<Binary>()->clamp;
  if (clamp == Clamp{}) return x;
  return r.redo(node, make_op(Pointwise::of(Function::Clamp, clamp.min, clamp.max)), {x});
}

}  // namespace thimble
