#include <ranges>

#include "compiler/ops/convert.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/operators.h"
#include "compiler/passes/support/rewriter.h"

namespace thimble {
namespace {

// Gives `input`, and the rearrangements of it, the type that all of them are converted to.
void quantize_input(Graph& graph, const Uses& uses, TensorId input) {
  if (!graph[input].type.is_float()) return;
  std::vector<TensorId> floats{input};
  std::optional<TensorType> codes;
  for (size_t i = 0; i < floats.size(); ++i) {
    if (uses.escapes(floats[i])) return;
    for (const int reader : uses.readers(floats[i])) {
      const Node& node = graph.nodes[reader];
      if (is_rearrangement(graph, node)) {
        floats.push_back(node.output());
        continue;
      }
      const TensorType type = graph[node.output()].type.with_shape({});
      if (!node.as<Convert>() || !type.is_quantized() || type != codes.value_or(type)) return;
      codes = type;
    }
  }
  if (!codes) return;
  for (const TensorId id : floats) graph[id].type = codes->with_shape(graph[id].type.shape);
}

// The codes that `output` was dequantized from, rearranged as it is.
TensorId output_codes(Graph& graph, const Uses& uses, TensorId output) {
  if (!graph[output].type.is_float()) return output;
  std::vector<Node> rearrangements;
  std::optional<int> producer = uses.producer(output);
  while (producer && is_rearrangement(graph, graph.nodes[*producer])) {
    rearrangements.push_back(graph.nodes[*producer]);
    producer = uses.producer(rearrangements.back().inputs[0]);
  }
  if (!producer || !graph.nodes[*producer].as<Convert>()) return output;
  TensorId codes = graph.nodes[*producer].inputs[0];
  if (!graph[codes].type.is_quantized()) return output;
  Builder b(graph);
  for (const Node& node : std::views::reverse(rearrangements)) {
    b.set_layer(node.name);
    codes = b.add_node(node.op, {codes}).front();
  }
  return codes;
}

std::optional<TensorId> drop_idle_conversion(Rewriter& r, const Node& node) {
  if (!node.as<Convert>() || r.type(node.inputs[0]) != r.type(node.output())) return std::nullopt;
  return node.inputs[0];
}

}  // namespace

Graph remove_edge_conversions(Graph graph) {
  const Uses uses(graph);
  for (const Port& port : graph.inputs) quantize_input(graph, uses, port.tensor);
  for (Port& port : graph.outputs) port.tensor = output_codes(graph, uses, port.tensor);
  return Rewriter::apply(std::move(graph), drop_idle_conversion);
}

}  // namespace thimble
