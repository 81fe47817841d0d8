// A layer that mixes channels can take them in any order, and one that keeps them apart can pass
// any order on. So a copy that only reorders channels goes into the weights behind it.

#include <algorithm>

#include "compiler/ops/pointwise.h"
#include "compiler/ops/pool2d.h"
#include "compiler/ops/reshape.h"
#include "compiler/ops/support/slices.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/channel_picks.h"
#include "compiler/passes/support/channels.h"

namespace thimble {
namespace {

// Adds the layers with weights that another order of the tensor's channels would reach. False if it
// would reach anything else that minds.
bool find_order_takers(const Graph& graph, const Uses& uses, TensorId tensor, int64_t count,
                       std::vector<int>& takers) {
  for (std::vector<TensorId> pending{tensor}; !pending.empty();) {
    const TensorId id = pending.back();
    pending.pop_back();
    if (uses.escapes(id)) return false;
    for (const int reader : uses.readers(id)) {
      const Node& node = graph.nodes[reader];
      if (node.as<Reshape>() || node.as<Pointwise>()) {
        pending.push_back(node.output());
        continue;
      }
      if (node.outputs.size() != 1 || graph[id].type.shape.back() != count) return false;
      const channels::Role role = channels::role_of(graph, node);
      const bool has_weights = role == channels::Role::Mixing || role == channels::Role::Depthwise;
      if (!has_weights && !node.as<Pool2d>()) return false;
      if (has_weights) takers.push_back(reader);
      if (role != channels::Role::Mixing) pending.push_back(node.output());
    }
  }
  return true;
}

}  // namespace

Graph fold_channel_orders(Graph graph) {
  const Uses uses(graph);
  for (Node& copy : graph.nodes) {
    const std::optional<std::vector<int64_t>> picks = channel_picks(graph, copy);
    if (!picks) continue;
    const int64_t count = graph[copy.inputs[0]].type.shape.back();
    std::vector<int64_t> places(count, -1);
    for (int64_t place = 0; place < std::ssize(*picks); ++place) places[(*picks)[place]] = place;
    std::vector<int> takers;
    if (std::ssize(*picks) != count || std::ranges::count(places, -1) != 0 ||
        !find_order_takers(graph, uses, copy.output(), count, takers))
      continue;
    for (const int taker : takers) {
      Node& node = graph.nodes[taker];
      const auto reorder = [&](size_t input, int axis) {
        const Tensor old = graph[node.inputs[input]];
        node.inputs[input] = graph.add_constant(old.name, take_slices(*old.constant, axis, places));
      };
      if (channels::role_of(graph, node) == channels::Role::Mixing) {
        reorder(1, graph[node.inputs[1]].type.rank() - 1);
      } else {
        reorder(1, 0);
        reorder(2, 0);
      }
    }
    Reshape same;
    same.shape = graph[copy.output()].type.shape;
    copy.op = make_op(same);
  }
  return remove_dead_code(std::move(graph));
}

}  // namespace thimble
