#include "compiler/passes/support/rewriter.h"

#include <algorithm>
#include <ranges>

#include "compiler/passes/passes.h"

namespace thimble {

std::vector<TensorId> add_like(Builder& b, const Node& old, OpPtr op,
                               std::vector<TensorId> inputs) {
  Graph& graph = b.graph();
  const size_t count = graph.nodes.size();
  b.set_layer(old.name);
  std::vector<TensorId> outputs =
      b.add_node(std::move(op), std::move(inputs), graph.types(old.outputs));
  if (graph.nodes.size() > count) graph.nodes.back().fused = old.fused;
  for (size_t i = 0; i < outputs.size(); ++i) graph[outputs[i]].name = graph[old.outputs[i]].name;
  return outputs;
}

Graph Rewriter::apply(Graph graph, const Rule& rule) {
  graph = remove_dead_code(std::move(graph));
  Rewriter(graph).run(rule);
  return remove_dead_code(std::move(graph));
}

const Node* Rewriter::producer(TensorId id) const {
  return id < std::ssize(producers_) ? producers_[id] : nullptr;
}

TensorId Rewriter::redo(const Node& old, OpPtr op, std::vector<TensorId> inputs,
                        const std::vector<const Node*>& absorbed) {
  const TensorId output = add_like(*this, old, std::move(op), std::move(inputs)).front();
  if (graph()[output].constant) return output;
  std::vector<std::string>& fused = graph().nodes.back().fused;
  const auto record = [&](const std::string& name) {
    if (name != old.name && (fused.empty() || fused.back() != name)) fused.push_back(name);
  };
  for (const Node* node : absorbed) {
    record(node->name);
    std::ranges::for_each(node->fused, record);
  }
  return output;
}

std::optional<float> Rewriter::uniform_value(TensorId id) {
  const std::optional<Array>& known = graph()[id].constant;
  if (!known || !known->type().is_float() || known->size() == 0) return std::nullopt;
  const std::span<const float> values = known->values<float>();
  if (!std::ranges::all_of(values, [&](float v) { return v == values[0]; })) return std::nullopt;
  return values[0];
}

void Rewriter::run(const Rule& rule) {
  take_new_nodes();
  for (const Port& port : graph().outputs) ++readers_[port.tensor];
  for (const State& state : graph().states) ++readers_[state.next];

  while (!pending_.empty()) {
    Node node = std::move(pending_.back());
    pending_.pop_back();
    for (TensorId& id : node.inputs) id = resolve(id);
    if (std::ranges::all_of(node.outputs, [&](TensorId id) { return readers_[id] == 0; })) {
      release(node.inputs);
      continue;
    }
    set_layer(node.name);
    const std::optional<TensorId> replacement = rule(*this, node);
    if (!replacement) {
      graph().nodes.clear();  // a rule may give up half way
      Node& kept = done_.emplace_back(std::move(node));
      for (const TensorId id : kept.outputs) producers_[id] = &kept;
      continue;
    }
    THIMBLE_ASSERT(node.outputs.size() == 1 && type(*replacement) == type(node.output()));
    take_new_nodes();
    replacements_[node.output()] = *replacement;
    readers_[*replacement] += readers_[node.output()];
    release(node.inputs);
  }

  for (Node& node : done_) {
    if (node.op) graph().nodes.push_back(std::move(node));
  }
  for (Port& port : graph().outputs) port.tensor = resolve(port.tensor);
  for (State& state : graph().states) state.next = resolve(state.next);
}

void Rewriter::take_new_nodes() {
  const size_t count = graph().tensors.size();
  producers_.resize(count);
  readers_.resize(count);
  while (replacements_.size() < count) {
    replacements_.push_back(static_cast<TensorId>(replacements_.size()));
  }
  for (Node& node : std::views::reverse(graph().nodes)) {
    for (const TensorId id : node.inputs) ++readers_[id];
    pending_.push_back(std::move(node));
  }
  graph().nodes.clear();
}

TensorId Rewriter::resolve(TensorId id) const {
  while (replacements_[id] != id) id = replacements_[id];
  return id;
}

void Rewriter::release(std::vector<TensorId> ids) {
  while (!ids.empty()) {
    const TensorId id = ids.back();
    ids.pop_back();
    Node* const node = producers_[id];
    if (--readers_[id] > 0 || node == nullptr ||
        std::ranges::any_of(node->outputs, [&](TensorId other) { return readers_[other] > 0; })) {
      continue;
    }
    ids.insert(ids.end(), node->inputs.begin(), node->inputs.end());
    for (const TensorId output : node->outputs) producers_[output] = nullptr;
    *node = {};
  }
}

}  // namespace thimble
