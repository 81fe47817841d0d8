// Training with weight decay leaves filters that are all zero, or that a ReLU always silences. A
// forward sweep finds the channels that are constant. A backward sweep finds those that an output
// still depends on once the constants are in the biases. Tensors that must agree on their channels
// then drop the ones that none of them needs.

#include <algorithm>
#include <numeric>

#include "compiler/ops/conv2d.h"
#include "compiler/ops/reshape.h"
#include "compiler/ops/support/slices.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/channels.h"

namespace thimble {
namespace {

using channels::Role;

// SIMD kernels take channels four at a time, and load them as words.
constexpr int64_t kChannelMultiple = 4;

class ChannelFolder {
 public:
  explicit ChannelFolder(Graph& graph)
      : graph_(graph),
        spans_(channels::code_spans(graph)),
        wanted_(spans_.size()),
        leaders_(spans_.size()),
        fixed_(spans_.size()),
        flat_(spans_.size()),
        kept_(spans_.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    for (size_t id = 0; id < spans_.size(); ++id) wanted_[id].resize(spans_[id].size());
  }

  void run() {
    for (const Node& node : graph_.nodes) link(node);
    for (const Port& port : graph_.inputs) fixed_[port.tensor] = true;
    for (const Port& port : graph_.outputs) want_whole(port.tensor);
    for (const State& state : graph_.states) {
      fixed_[state.current] = true;
      want_whole(state.next);
    }
    for (size_t index = graph_.nodes.size(); index-- > 0;)
      mark_inputs(graph_.nodes[index], roles_[index]);
    if (!choose_channels()) return;

    for (size_t index = 0; index < roles_.size(); ++index)
      refit(graph_.nodes[index], roles_[index]);
    for (TensorId id = 0; id < std::ssize(spans_); ++id) {
      if (!spans_[id].empty()) graph_[id].type.shape.back() = std::ssize(kept(id));
    }
  }

 private:
  TensorId leader(TensorId id) {
    while (leaders_[id] != id) id = leaders_[id] = leaders_[leaders_[id]];
    return id;
  }

  bool follows_channels(const Node& node, TensorId input, Role role) const {
    if (role == Role::Mixing || role == Role::Opaque || spans_[input].empty()) return false;
    return role == Role::Flatten || spans_[input].size() == spans_[node.output()].size();
  }

  // A group's leader is never a flattened tensor, so it has each channel once.
  void link(const Node& node) {
    Role role = channels::role_of(graph_, node);
    const auto is_flat = [&](TensorId id) { return flat_[id]; };
    if (role != Role::Mixing && std::ranges::any_of(node.inputs, is_flat)) role = Role::Opaque;
    roles_.push_back(role);
    flat_[node.output()] = role == Role::Flatten;
    for (const TensorId id : node.inputs) {
      if (follows_channels(node, id, role)) leaders_[leader(node.output())] = leader(id);
    }
    for (const TensorId id : node.outputs) fixed_[id] = role == Role::Opaque;
  }

  void want_whole(TensorId id) { wanted_[id].assign(wanted_[id].size(), true); }

  void mark_inputs(const Node& node, Role role) {
    const std::vector<bool>& output = wanted_[node.output()];
    if (role == Role::Mixing || role == Role::Depthwise) {
      filters(node).mark_inputs(output, wanted_[node.inputs[0]]);
      return;
    }
    for (const TensorId id : node.inputs) {
      if (!follows_channels(node, id, role)) {
        want_whole(id);
        continue;
      }
      for (size_t c = 0; c < output.size(); ++c) {
        if (output[c]) wanted_[id][c % wanted_[id].size()] = true;
      }
    }
  }

  channels::Filters filters(const Node& node) const {
    return {graph_, node, spans_[node.inputs[0]]};
  }

  // Whether any channel goes.
  bool choose_channels() {
    std::vector<std::vector<bool>> needed(spans_.size());
    for (TensorId id = 0; id < std::ssize(spans_); ++id) {
      std::vector<bool>& group = needed[leader(id)];
      group.resize(spans_[leader(id)].size());
      for (size_t c = 0; c < wanted_[id].size(); ++c) {
        if (wanted_[id][c] || fixed_[id]) group[c % group.size()] = true;
      }
    }
    bool shrinks = false;
    for (size_t id = 0; id < needed.size(); ++id) {
      const int64_t count = std::ranges::count(needed[id], true);
      int64_t spare = round_up(std::max<int64_t>(count, 1), kChannelMultiple) - count;
      for (int64_t c = 0; c < std::ssize(needed[id]); ++c) {
        if (needed[id][c] || spare-- > 0) kept_[id].push_back(c);
      }
      shrinks |= kept_[id].size() < needed[id].size();
    }
    return shrinks;
  }

  std::vector<int64_t> kept(TensorId id) {
    const TensorId first = leader(id);
    std::vector<int64_t> indices;
    for (int64_t pixel = 0; pixel < std::ssize(spans_[id]); pixel += std::ssize(spans_[first])) {
      for (const int64_t c : kept_[first]) indices.push_back(pixel + c);
    }
    return indices;
  }

  void replace_constant(TensorId& id, Array value) {
    id = graph_.add_constant(graph_[id].name, std::move(value));
  }

  void refit(Node& node, Role role) {
    if (role == Role::Opaque) return;
    const std::vector<int64_t> outputs = kept(node.output());
    if (role == Role::Mixing || role == Role::Depthwise) {
      auto [weights, bias] = filters(node).folded(wanted_[node.output()]);
      weights = take_slices(weights, 0, outputs);
      if (role == Role::Mixing) {
        weights = take_slices(weights, weights.type().rank() - 1, kept(node.inputs[0]));
      } else {
        Conv2d op = *node.as<Conv2d>();
        op.groups = std::ssize(outputs);
        node.op = make_op(op);
      }
      replace_constant(node.inputs[1], weights);
      replace_constant(node.inputs[2], take_slices(bias, 0, outputs));
    } else if (node.as<Reshape>()) {
      Reshape op = *node.as<Reshape>();
      op.shape.back() = std::ssize(outputs);
      node.op = make_op(op);
    } else {
      for (TensorId& id : node.inputs) {
        const std::optional<Array> value = graph_[id].constant;
        if (!value || value->shape().empty() || value->shape().back() == 1) continue;
        replace_constant(id, take_slices(*value, value->type().rank() - 1, outputs));
      }
    }
  }

  Graph& graph_;
  std::vector<Role> roles_;  // by node; the rest is by tensor
  std::vector<std::vector<channels::Span>> spans_;
  std::vector<std::vector<bool>> wanted_;  // the channels whose values matter
  std::vector<TensorId> leaders_;
  std::vector<bool> fixed_;  // its producer cannot write fewer channels
  std::vector<bool> flat_;
  std::vector<std::vector<int64_t>> kept_;  // for leaders
};

}  // namespace

Graph fold_constant_channels(Graph graph) {
  graph = remove_dead_code(std::move(graph));
  ChannelFolder(graph).run();
  return remove_dead_code(std::move(graph));
}

}  // namespace thimble
