#include "compiler/quantize/visibility.h"

#include <cmath>
#include <ranges>

#include "compiler/ops/adaptive_pool2d.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/pool2d.h"
#include "compiler/ops/resize.h"
#include "compiler/ops/softmax.h"
#include "compiler/ops/support/evaluate.h"

namespace thimble {
namespace {

// Tries the function across the input's extent, and cuts off each end at which it stays flat.
Interval visible_to_function(const Op& function, Interval extent, const Interval& output_visible,
                             DType output_width) {
  constexpr int kPoints = 2049;
  if (!std::isnormal(extent.width())) return Interval::everything();
  std::vector<float> x(kPoints);
  for (int i = 0; i < kPoints; ++i) {
    x[i] = std::lerp(extent.low, extent.high, static_cast<float>(i) / (kPoints - 1));
  }
  const Array points = Array::from_floats({kPoints}, x);
  Array results = evaluate(function, {&points, 1}, {&points.type(), 1}).front();
  const std::span<float> y = results.mutable_values<float>();
  Interval image;
  for (float& value : y) {
    value = output_visible.clamp(value);
    if (!std::isfinite(value)) return Interval::everything();
    image = image.hull({value, value});
  }
  const float quarter_step = image.width() / (output_width == DType::Int8 ? 0x1p10F : 0x1p18F);
  int first = 0;
  while (first + 1 < kPoints && std::abs(y[first + 1] - y.front()) <= quarter_step) ++first;
  int last = kPoints - 1;
  while (last > 0 && std::abs(y[last - 1] - y.back()) <= quarter_step) --last;
  if (first >= last) return Interval::everything();
  return {first > 0 ? x[first] : -Interval::kInfinity,
          last < kPoints - 1 ? x[last] : Interval::kInfinity};
}

}  // namespace

bool only_selects(const Node& node) {
  if (const auto* pool = node.as<Pool2d>()) return pool->kind == Pool2d::Kind::Max;
  if (const auto* pool = node.as<AdaptivePool2d>()) return pool->kind == Pool2d::Kind::Max;
  if (const auto* resize = node.as<Resize>()) return resize->kind == Resize::Kind::Nearest;
  return true;
}

bool ignores_low_logits(const Uses& uses, const Node& node) {
  // With a mask, the largest logit of a row may be one that takes no part.
  const auto* softmax = node.as<Softmax>();
  return softmax && !softmax->log && softmax->beta > 0 && node.inputs.size() == 1 &&
         uses.sole_reader(node.inputs[0]);
}

std::vector<Interval> visible_intervals(const Graph& graph, const std::vector<Histogram>& seen,
                                        const std::vector<DType>& widths) {
  const Uses uses(graph);
  std::vector<Interval> visible(graph.tensors.size());
  for (TensorId id = 0; id < std::ssize(visible); ++id) {
    if (uses.escapes(id) || uses.readers(id).empty()) visible[id] = Interval::everything();
  }
  for (const Node& node : std::views::reverse(graph.nodes)) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const TensorId id = node.inputs[i];
      Interval part = Interval::everything();
      if (node.as<Pointwise>()) {
        part = visible_to_function(*node.op, seen[id].extent(), visible[node.output()],
                                   widths[node.output()]);
      } else if (ignores_low_logits(uses, node) && !seen[id].extent().empty()) {
        part.low = seen[id].extent().low;  // calibration has left out those far below
      } else if (node.op->role(i) == InputRole::Shared && only_selects(node)) {
        part = visible[node.output()];
      }
      visible[id] = visible[id].hull(part);
    }
  }
  return visible;
}

}  // namespace thimble
