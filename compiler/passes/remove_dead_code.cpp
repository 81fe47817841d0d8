#include <algorithm>
#include <ranges>

#include "compiler/passes/passes.h"

namespace thimble {

Graph remove_dead_code(Graph graph) {
  std::vector<bool> live(graph.tensors.size());
  for (const Port& port : graph.outputs) live[port.tensor] = true;
  for (const State& state : graph.states) live[state.next] = true;
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::any_of(node.outputs, [&](TensorId id) { return live[id]; })) {
      for (const TensorId id : node.inputs) live[id] = true;
    } else {
      node.op.reset();
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return !node.op; });
  for (TensorId id = 0; id < std::ssize(live); ++id) {
    if (!live[id] && graph[id].constant) graph[id] = {};
  }
  return graph;
}

}  // namespace thimble
