// A concatenation that is only taken apart again, as by a channel shuffle and a split, need not be
// made: each copy can read the parts themselves.

#include <algorithm>
#include <set>

#include "compiler/ops/concat.h"
#include "compiler/ops/splice.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/channel_picks.h"
#include "compiler/passes/support/rewriter.h"

namespace thimble {
namespace {

// A part for each input of the concatenation, if those that the copy takes are evenly spaced.
std::optional<std::vector<Splice::Part>> spliced_parts(const Graph& graph, const Node& concat,
                                                       const Node& copy) {
  const std::optional<std::vector<int64_t>> picks = channel_picks(graph, copy);
  if (!picks) return std::nullopt;
  std::vector<Splice::Part> parts;
  int64_t first = 0;
  for (const TensorId input : concat.inputs) {
    const int64_t channels = graph[input].type.shape.back();
    Splice::Part& part = parts.emplace_back();
    for (int64_t to = 0; to < std::ssize(*picks); ++to) {
      const int64_t from = (*picks)[to] - first;
      if (from < 0 || from >= channels) continue;
      if (part.count == 0) part = {.from = from, .to = to};
      if (part.count == 1) part = {1, part.from, from - part.from, part.to, to - part.to};
      if (from != part.from + part.count * part.from_step ||
          to != part.to + part.count * part.to_step)
        return std::nullopt;
      ++part.count;
    }
    first += channels;
  }
  return parts;
}

std::set<TensorId> needless_concatenations(const Graph& graph) {
  const Uses uses(graph);
  std::set<TensorId> found;
  for (const Node& node : graph.nodes) {
    const auto* concat = node.as<Concat>();
    if (!concat || uses.escapes(node.output())) continue;
    // Where there is one pixel, neither the concatenation nor its slices need a copy.
    const TensorType& type = graph[node.output()].type;
    if (concat->axis != type.rank() - 1 || type.elements() == type.shape.back()) continue;
    if (std::ranges::all_of(uses.readers(node.output()), [&](int reader) {
          return spliced_parts(graph, node, graph.nodes[reader]).has_value();
        }))
      found.insert(node.output());
  }
  return found;
}

}  // namespace

Graph splice_channels(Graph graph) {
  graph = remove_dead_code(std::move(graph));
  const std::set<TensorId> needless = needless_concatenations(graph);
  return Rewriter::apply(
      std::move(graph), [&](Rewriter& r, const Node& node) -> std::optional<TensorId> {
        if (node.inputs.empty() || !needless.contains(node.inputs[0])) return std::nullopt;
        const Node& concat = *r.producer(node.inputs[0]);
        const std::vector<Splice::Part> parts = spliced_parts(r.graph(), concat, node).value();
        Splice splice;
        std::vector<TensorId> inputs;
        for (size_t i = 0; i < parts.size(); ++i) {
          if (parts[i].count == 0) continue;
          splice.parts.push_back(parts[i]);
          inputs.push_back(concat.inputs[i]);
        }
        return r.reshape(r.redo(node, make_op(splice), inputs, {&concat}), r.shape(node.output()));
      });
}

}  // namespace thimble
