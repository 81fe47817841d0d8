#include "compiler/lower/fuse_tables.h"

#include <cmath>

#include "compiler/ir/blocks.h"
#include "compiler/lower/select.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/reshape.h"
#include "compiler/ops/tabled_layer.h"

namespace thimble {
namespace {

// The layer, any reshapes of its output, and the function. Empty if it ends in none.
std::vector<int> path_to_function(const Graph& graph, const Uses& uses,
                                  const control::Blocks& blocks, int layer) {
  if (!graph.nodes[layer].as<Conv2d>() && !graph.nodes[layer].as<Linear>()) return {};
  for (std::vector<int> path{layer};;) {
    const Node& node = graph.nodes[path.back()];
    if (graph.runs_in_float(node) || graph[node.output()].type.dtype != DType::Int8) return {};
    if (node.as<Pointwise>()) return path;
    const std::optional<int> next = uses.sole_reader(node.output());
    if (!next || blocks.of_node(*next) != blocks.of_node(layer) ||
        (!graph.nodes[*next].as<Reshape>() && !graph.nodes[*next].as<Pointwise>()))
      return {};
    path.push_back(*next);
  }
}

// The layer and the function as one node, which writes a new tensor.
Node with_table(Graph& graph, Node layer, const Node& function) {
  TabledLayer op;
  op.layer = layer.op;
  op.between = graph[layer.output()].type;
  op.function = *function.as<Pointwise>();
  const Tensor result = graph[function.output()];
  layer.outputs = {graph.add_tensor(result.name, result.type.with_shape(op.between.shape))};
  layer.op = make_op(std::move(op));
  if (function.name != layer.name) layer.fused.push_back(function.name);
  layer.fused.insert(layer.fused.end(), function.fused.begin(), function.fused.end());
  return layer;
}

}  // namespace

Graph fuse_tables(Graph graph, Target target) {
  if (!target.core) return graph;
  target.thrift = {};
  const auto time = [&](const Node& node) {
    const std::optional<Kernel> kernel = draft_kernel(graph, node, target);
    return kernel ? kernel->time() : HUGE_VAL;
  };
  const Graph apart = graph;
  const Uses uses(apart);
  const control::Blocks blocks(apart);
  for (int index = 0; index < std::ssize(apart.nodes); ++index) {
    std::vector<int> path = path_to_function(apart, uses, blocks, index);
    if (path.empty()) continue;
    const Node& function = apart.nodes[path.back()];
    const Node fused = with_table(graph, apart.nodes[index], function);
    if (time(fused) >= time(apart.nodes[index]) + time(function)) continue;
    graph.nodes[path.back()].op = nullptr;
    path.pop_back();
    graph.nodes[index] = fused;
    for (size_t i = 1; i < path.size(); ++i) {
      Node& reshape = graph.nodes[path[i]];
      reshape.inputs[0] = graph.nodes[path[i - 1]].output();
      graph[reshape.output()].type.quantization = graph[function.output()].type.quantization;
    }
    graph.nodes[path.back()].outputs = function.outputs;
  }
  std::erase_if(graph.nodes, [](const Node& node) { return !node.op; });
  return graph;
}

}  // namespace thimble
