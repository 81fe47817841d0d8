#include "compiler/ops/host/shortcuts.h"

#include "compiler/ops/batch_matmul.h"
#include "compiler/ops/binary.h"
#include "compiler/ops/concat.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/gru.h"
#include "compiler/ops/host/offers.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/lstm.h"
#include "compiler/ops/softmax.h"
#include "compiler/ops/strided_copy.h"
#include "compiler/ops/support/evaluate.h"
#include "compiler/ops/tabled_layer.h"
#include "compiler/ops/transpose.h"

namespace thimble::host {
namespace {

// Making the cell quantizes the weights.
template <typename Recurrent>
Offer recurrent_offer(const Graph& graph, const Node& node) {
  const std::span weights = std::span(node.inputs).subspan(node.outputs.size());
  if (!std::ranges::all_of(weights, [&](TensorId id) { return graph[id].constant.has_value(); }))
    return {};
  return {[&]() -> Shortcut {
    std::vector<Array> operands;
    for (const TensorId id : node.inputs)
      operands.push_back(graph[id].constant.value_or(Array(graph[id].type)));
    const Recurrent& op = *node.as<Recurrent>();
    return [&, cell = op.integer_cell(operands)](Inputs inputs) {
      std::vector<Array> outputs;
      for (const TensorId id : node.outputs) outputs.emplace_back(graph[id].type);
      recurrent::run(inputs, outputs, op.reverse, cell);
      return outputs;
    };
  }};
}

// The shortcuts of its two operators, in a graph of their own.
Offer tabled_offer(const Graph& graph, const Node& node) {
  return {[&]() -> Shortcut {
    const TabledLayer& op = *node.as<TabledLayer>();
    const auto apart = std::make_shared<Graph>();
    std::vector<TensorId> operands;
    for (const TensorId id : node.inputs) {
      operands.push_back(static_cast<TensorId>(apart->tensors.size()));
      apart->tensors.push_back(graph[id]);
    }
    const TensorId between = apart->add_tensor(node.name, op.between);
    const TensorId result = apart->add_tensor(node.name, graph[node.output()].type);
    apart->nodes = {{node.name, op.layer, operands, {between}},
                    {node.name, make_op(op.function), {between}, {result}}};
    return [apart, shortcuts = std::make_shared<Shortcuts>(*apart)](Inputs inputs) {
      return shortcuts->evaluate(apart->nodes[1], shortcuts->evaluate(apart->nodes[0], inputs));
    };
  }};
}

}  // namespace

Offer offer_for(const Graph& graph, const Node& node) {
  if (node.as<Transpose>() || node.as<StridedCopy>() || node.as<Concat>())
    return movement_offer(graph, node);
  if (graph.runs_in_float(node)) return {};
  if (node.as<Conv2d>()) return convolution_offer(graph, node);
  if (node.as<Linear>()) return linear_offer(graph, node);
  if (node.as<TabledLayer>()) return tabled_offer(graph, node);
  if (node.as<BatchMatmul>()) return batch_matmul_offer(graph, node);
  if (node.as<Gru>()) return recurrent_offer<Gru>(graph, node);
  if (node.as<Lstm>()) return recurrent_offer<Lstm>(graph, node);
  if (node.as<Softmax>()) return softmax_offer(graph, node);
  if (node.as<Binary>()) return binary_offer(graph, node);
  if (node.op->traits().is_unary) return unary_offer(graph, node);
  return {};
}

std::vector<Array> Shortcuts::evaluate(const Node& node, Inputs inputs) {
  Layer& layer = layers_.at(&node - graph_.nodes.data());
  std::call_once(layer.offered, [&] { layer.offer = offer_for(graph_, node); });
  if (!layer.offer.make ||
      (layer.elements += graph_[node.outputs[0]].type.elements()) <= layer.offer.break_even)
    return thimble::evaluate(*node.op, inputs, graph_.types(node.outputs));
  std::call_once(layer.made, [&] { layer.shortcut = layer.offer.make(); });
  return layer.shortcut(inputs);
}

}  // namespace thimble::host
