// A copy that picks or reorders the channels of a layer's output can pick its filters instead. So
// a packed query, key and value projection becomes three layers, each with a range of its own, and
// a pixel shuffle moves runs rather than bytes.

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/ops/conv2d.h"
#include "compiler/ops/reshape.h"
#include "compiler/ops/support/slices.h"
#include "compiler/ops/support/weighted.h"
#include "compiler/ops/transposed_conv2d.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/operators.h"
#include "compiler/passes/support/rewriter.h"
#include "compiler/passes/support/views.h"

namespace thimble {
namespace {

// With fewer filters in a part, reading the input again costs more than a copy.
constexpr int64_t kFewestSplitFilters = 8;

struct Selection {
  int layer = 0;
  std::vector<int64_t> filters;
  Walk walk;  // the copy, from the output of those filters alone
};

std::optional<Selection> selection_of(const Graph& graph, const Node& copy, int layer) {
  // Pixels are set far apart, so that each loop shows whether it moves over them or over channels.
  constexpr int64_t kApart = int64_t{1} << 32;
  const TensorType& output = graph[graph.nodes[layer].output()].type;
  const int64_t count = output.shape.back();
  const std::optional<Walk> apart =
      Walk({{output.elements() / count, kApart}, {count, 1}}).then(walk_of(graph, copy));
  if (!apart) return std::nullopt;
  const auto is_over_pixels = [](const Walk::Loop& loop) { return loop.stride % kApart == 0; };

  Walk::Loops over_channels = apart->loops;
  std::erase_if(over_channels, is_over_pixels);
  Selection selection{layer, Walk(over_channels, apart->start % kApart).offsets()};
  const int64_t chosen = std::ssize(selection.filters);
  Walk::Loops loops = apart->loops;
  int64_t stride = chosen;
  for (Walk::Loop& loop : loops) {
    if (is_over_pixels(loop)) {
      loop.stride = loop.stride / kApart * chosen;
    } else {
      stride /= loop.count;
      loop.stride = stride;
    }
  }
  selection.walk = Walk(loops, apart->start / kApart * chosen);
  return selection;
}

// For each copy that reads the layer's output, if nothing else does and it is worth while.
std::map<int, Selection> selections_from(const Graph& graph, const Uses& uses, int layer) {
  const Node& node = graph.nodes[layer];
  const auto* const conv = node.as<Conv2d>();
  if (!weighted::has_constants(graph, node) || node.as<TransposedConv2d>() ||
      (conv && conv->groups != 1))
    return {};
  std::map<int, Selection> selections;
  std::vector<TensorId> aliases{node.output()};
  for (size_t i = 0; i < aliases.size(); ++i) {
    if (uses.escapes(aliases[i])) return {};
    for (const int index : uses.readers(aliases[i])) {
      const Node& reader = graph.nodes[index];
      if (!is_rearrangement(graph, reader)) return {};
      if (reader.as<Reshape>()) {
        aliases.push_back(reader.output());
      } else if (std::optional<Selection> selection = selection_of(graph, reader, layer)) {
        selections.emplace(index, std::move(*selection));
      } else {
        return {};
      }
    }
  }

  const int64_t count = graph[node.output()].type.shape.back();
  int64_t total = 0;
  for (const auto& [index, selection] : selections) {
    const int64_t chosen = std::ssize(selection.filters);
    total += chosen;
    if (total > count || (chosen == count && std::ranges::is_sorted(selection.filters))) return {};
    if (selections.size() > 1 &&
        (chosen < kFewestSplitFilters || (conv && conv->window.taps() > 1)))
      return {};
    if (selection.walk.loops.size() > kMaxRank) return {};
  }
  return selections;
}

}  // namespace

Graph select_filters(Graph graph) {
  std::map<int, Selection> selections;
  const Uses uses(graph);
  for (int layer = 0; layer < std::ssize(graph.nodes); ++layer) {
    selections.merge(selections_from(graph, uses, layer));
  }

  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  Builder b(graph);
  for (int index = 0; index < std::ssize(nodes); ++index) {
    Node node = nodes[index];
    if (const auto found = selections.find(index); found != selections.end()) {
      const auto& [source, filters, walk] = found->second;
      const Node& layer = nodes[source];
      const auto chosen = [&, &filters = filters](TensorId id) {
        return graph.add_constant(graph[id].name, take_slices(b.value(id).value(), 0, filters));
      };
      const TensorId part =
          add_like(b, layer, layer.op,
                   {layer.inputs[0], chosen(layer.inputs[1]), chosen(layer.inputs[2])})
              .front();
      b.set_layer(node.name);
      Reshape reshape;
      reshape.shape = b.shape(node.output());
      node.inputs = {copy_along(b, part, walk, reshape.shape)};
      node.op = make_op(reshape);
    }
    graph.nodes.push_back(std::move(node));
  }
  return remove_dead_code(std::move(graph));
}

}  // namespace thimble
