// A streaming convolution joins its past to its input, and transposes the two. Nobody outside sees
// a state, so it may as well be kept transposed.

#include "compiler/ops/concat.h"
#include "compiler/ops/support/builder.h"
#include "compiler/ops/transpose.h"
#include "compiler/passes/passes.h"

namespace thimble {
namespace {

const Transpose* transpose_after(const Graph& graph, const Uses& uses, TensorId id,
                                 bool joined = false) {
  for (const int reader : uses.readers(id)) {
    const Node& node = graph.nodes[reader];
    const Transpose* found = node.as<Transpose>();
    if (!joined && node.as<Concat>()) found = transpose_after(graph, uses, node.output(), true);
    if (found != nullptr) return found;
  }
  return nullptr;
}

}  // namespace

Graph choose_state_layouts(Graph graph) {
  const Uses uses(graph);
  Builder b(graph);
  std::vector<Node> entries;
  for (State& state : graph.states) {
    const Transpose* const used = transpose_after(graph, uses, state.current);
    if (used == nullptr) continue;
    Transpose back;
    back.permutation = inverse(used->permutation);
    b.set_layer(state.name);
    state.next = b.transpose(state.next, used->permutation);
    state.initial = transposed(state.initial, used->permutation);
    const TensorId kept = graph.add_tensor(state.name, state.initial.type());
    entries.push_back({state.name, make_op(back), {kept}, {state.current}});
    state.current = kept;
  }
  graph.nodes.insert(graph.nodes.begin(), entries.begin(), entries.end());
  return graph;
}

}  // namespace thimble
