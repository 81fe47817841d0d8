#include <utility>

#include "compiler/ops/pool2d.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/leading_steps.h"
#include "compiler/passes/support/operators.h"

namespace thimble {
namespace {

// The producer of `x`, if it could clamp in the place of a reader that writes `type`.
const Node* clamping_producer(Rewriter& r, TensorId x, const TensorType& type) {
  const Node* const node = r.producer(x);
  const bool fits = node != nullptr && r.is_private(x) && clamp_of(*node->op) != nullptr &&
                    r.type(x).with_shape({}) == type.with_shape({});
  return fits ? node : nullptr;
}

std::optional<TensorId> fuse_clamp(Rewriter& r, const Node& node) {
  const auto* const program = node.as<Pointwise>();
  if (program == nullptr) return std::nullopt;
  const TensorType type = r.type(node.output());
  LeadingSteps steps(*program);
  if (steps.scale != 1 || steps.shift != 0 || steps.clamp == Clamp{}) return std::nullopt;
  // A table rounds once, so on codes it cannot be cut in two.
  const bool only_clamps =
      program->steps.size() == 1 && program->steps[0].function == Function::Clamp;
  if (type.is_quantized() && !only_clamps) return std::nullopt;
  const Node* const producer = clamping_producer(r, node.inputs[0], type);
  if (producer == nullptr) return std::nullopt;

  const Clamp clamp = std::exchange(steps.clamp, {});
  const auto fused_into = [&](const Node& layer) {
    return r.redo(layer, with_clamp(*layer.op, clamp_of(*layer.op)->then(clamp)), layer.inputs,
                  {&node});
  };
  // A maximum shares its input's range, so the codes are better spent if the clamp comes first.
  const auto* const pool = producer->as<Pool2d>();
  if (pool != nullptr && pool->kind == Pool2d::Kind::Max && pool->clamp == Clamp{}) {
    if (const Node* const layer = clamping_producer(r, producer->inputs[0], type)) {
      return steps.finish(r, node, r.redo(*producer, producer->op, {fused_into(*layer)}));
    }
  }
  return steps.finish(r, node, fused_into(*producer));
}

}  // namespace

Graph fuse_clamps(Graph graph) { return Rewriter::apply(std::move(graph), fuse_clamp); }

}  // namespace thimble
