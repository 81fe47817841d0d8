#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "compiler/ops/support/builder.h"

namespace thimble {

// A node whose operator is a T, or nothing.
template <typename T>
struct Match {
  const Node* node = nullptr;
  const T* op = nullptr;

  Match() = default;
  explicit Match(const Node* candidate)
      : node(candidate), op(candidate != nullptr ? candidate->as<T>() : nullptr) {}
  explicit operator bool() const { return op != nullptr; }
  const T* operator->() const { return op; }
  TensorId input(size_t index = 0) const { return node->inputs.at(index); }
};

// Adds a node in the place of `old`: under its name, with its outputs' dtypes and quantization.
std::vector<TensorId> add_like(Builder& b, const Node& old, OpPtr op, std::vector<TensorId> inputs);

// Offers each node, in order, to a rule. The rule looks back at the nodes that feed it and may
// build a tensor that replaces its output. What it builds is offered in turn, so a rule must make
// progress; what is left unread is dropped.
class Rewriter : public Builder {
 public:
  using Rule = std::function<std::optional<TensorId>(Rewriter&, const Node&)>;

  static Graph apply(Graph graph, const Rule& rule);

  // Null for inputs, states and constants, and for what the rule has just built.
  const Node* producer(TensorId id) const;
  // Whether just one node reads the tensor, once, and it does not leave the graph.
  bool is_private(TensorId id) const { return readers_.at(id) == 1; }

  template <typename T>
  Match<T> match(TensorId id) const {
    return Match<T>(producer(id));
  }
  template <typename T>
  Match<T> match_private(TensorId id) const {
    return is_private(id) ? match<T>(id) : Match<T>();
  }

  // As add_like, for one output; the report will list `absorbed` as fused into the new node.
  TensorId redo(const Node& old, OpPtr op, std::vector<TensorId> inputs,
                const std::vector<const Node*>& absorbed = {});

  // The value of a float constant whose elements are all equal.
  std::optional<float> uniform_value(TensorId id);

 private:
  explicit Rewriter(Graph& graph) : Builder(graph) {}

  void run(const Rule& rule);
  void take_new_nodes();
  TensorId resolve(TensorId id) const;
  void release(std::vector<TensorId> ids);

  std::vector<Node> pending_;  // the next one last
  std::deque<Node> done_;      // a dropped node has no operator
  std::vector<Node*> producers_;
  std::vector<int> readers_;
  std::vector<TensorId> replacements_;
};

}  // namespace thimble
