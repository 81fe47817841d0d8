#include <algorithm>

#include "compiler/ops/support/builder.h"
#include "compiler/ops/transpose.h"
#include "compiler/passes/passes.h"

namespace thimble {

Graph use_nhwc_ports(Graph graph) {
  if (!graph.channels_first) return graph;
  const Permutation to_nhwc{0, 2, 3, 1};
  const Permutation to_nchw = inverse(to_nhwc);
  const Uses uses(graph);
  const auto is_image = [&](const Port& port) {
    return graph[port.tensor].type.rank() == 4 && port.order.empty();
  };
  // A model that transposes at its own edge, as one converted from TensorFlow does, is NHWC there.
  const auto transposes = [&](std::optional<int> node, const Permutation& permutation) {
    const Transpose* const op = node ? graph.nodes[*node].as<Transpose>() : nullptr;
    return op != nullptr && op->permutation == permutation;
  };

  Builder b(graph);
  for (Port& port : graph.outputs) {
    if (!is_image(port) || transposes(uses.producer(port.tensor), to_nhwc)) continue;
    b.set_layer(port.name);
    port.tensor = b.transpose(port.tensor, to_nhwc);
    port.order = to_nhwc;
  }

  std::vector<Node> entries;
  for (Port& port : graph.inputs) {
    const auto leaves_nhwc = [&](int reader) { return transposes(reader, to_nchw); };
    if (!is_image(port) || std::ranges::any_of(uses.readers(port.tensor), leaves_nhwc)) continue;
    const TensorType type = b.type(port.tensor);
    const TensorId buffer =
        graph.add_tensor(port.name, type.with_shape(permuted(type.shape, to_nhwc)));
    Transpose op;
    op.permutation = to_nchw;
    entries.push_back({port.name, make_op(op), {buffer}, {port.tensor}});
    port.tensor = buffer;
    port.order = to_nhwc;
  }
  graph.nodes.insert(graph.nodes.begin(), entries.begin(), entries.end());
  return graph;
}

}  // namespace thimble
