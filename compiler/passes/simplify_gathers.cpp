// Decomposed exports spell nearest-neighbour resizing, flips and reflections as gathers.

#include <algorithm>

#include "compiler/ops/gather.h"
#include "compiler/ops/pad.h"
#include "compiler/ops/support/evaluate.h"
#include "compiler/ops/support/movement.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/rewriter.h"
#include "compiler/passes/support/views.h"

namespace thimble {
namespace {

// Each loop, from the innermost, runs for as long as the indices keep its stride.
std::optional<Walk> walk_through(const std::vector<int64_t>& indices) {
  const int64_t size = std::ssize(indices);
  Walk::Loops loops;
  for (int64_t unit = 1; unit < size; unit *= loops.front().count) {
    Walk::Loop loop{2, indices[unit] - indices[0]};
    while (loop.count * unit < size &&
           indices[loop.count * unit] == indices[0] + loop.count * loop.stride)
      ++loop.count;
    loops.insert(loops.begin(), loop);
  }
  const Walk walk(loops, indices[0]);
  return walk.size() == size && walk.offsets() == indices ? std::optional(walk) : std::nullopt;
}

// Of a tensor with one axis.
std::optional<Pad> pad_through(const std::vector<int64_t>& indices, int64_t extent) {
  const std::vector<int64_t> all = Walk::in_order(extent).offsets();
  const auto middle = std::ranges::search(indices, all);
  if (middle.empty()) return std::nullopt;
  Pad op;
  op.before = {middle.begin() - indices.begin()};
  op.after = {indices.end() - middle.end()};
  if (std::max(op.before[0], op.after[0]) >= extent) return std::nullopt;
  const Array input = Array::from_integers({DType::Int32, {extent}}, all);
  for (const Pad::Mode mode : {Pad::Mode::Reflect, Pad::Mode::Replicate, Pad::Mode::Circular}) {
    op.mode = mode;
    if (evaluate(op, {&input, 1}, op.infer({&input.type(), 1}))[0].integers() == indices) return op;
  }
  return std::nullopt;
}

std::optional<TensorId> simplify_gather(Rewriter& r, const Node& node) {
  const auto* const op = node.as<Gather>();
  if (op == nullptr || op->elementwise) return std::nullopt;
  const std::optional<Array> known = r.value(node.inputs[1]);
  const TensorType data = r.type(node.inputs[0]);
  const TensorType output = r.type(node.output());
  if (!known || output.elements() == 0 || data.with_shape(output.shape) != output)
    return std::nullopt;
  const auto [outer, extent, inner] = movement::split_at(data.shape, op->axis);
  std::vector<int64_t> indices = known->integers();
  try {
    for (int64_t& index : indices)
      index = movement::resolve_index(index, extent, op->wrap_negative);
  } catch (const UserError& error) {
    user_error("layer '{}': {}", node.name, error.what());
  }

  if (const std::optional<Walk> walk = walk_through(indices);
      walk && walk->loops.size() + 2 <= kMaxRank) {
    Walk::Loops loops{{outer, extent * inner}};
    for (const Walk::Loop& loop : walk->loops) loops.push_back({loop.count, loop.stride * inner});
    loops.push_back({inner, 1});
    return copy_along(r, node.inputs[0], Walk(loops, walk->start * inner), output.shape);
  }
  std::optional<Pad> pad = pad_through(indices, extent);
  if (!pad) return std::nullopt;
  for (Shape* amounts : {&pad->before, &pad->after}) {
    amounts->resize(data.shape.size());
    std::swap(amounts->front(), (*amounts)[op->axis]);
  }
  return r.reshape(r.redo(node, make_op(*pad), {node.inputs[0]}), output.shape);
}

}  // namespace

Graph simplify_gathers(Graph graph) { return Rewriter::apply(std::move(graph), simplify_gather); }

}  // namespace thimble
