#pragma once

#include <span>
#include <utility>
#include <vector>

#include "compiler/ir/graph.h"

// What is known of each index of the last axis of a quantized tensor, whatever the model's input.
namespace thimble::channels {

// How a quantized layer relates its output's channels to its inputs'.
enum class Role : uint8_t {
  Mixing,       // Conv2d of one group, or Linear
  Depthwise,    // with one filter a channel
  Channelwise,  // channel c comes from channel c of each input that has as many
  Flatten,      // a Reshape that lays whole pixels end to end
  Opaque,
};
Role role_of(const Graph& graph, const Node& node);

struct Span {
  int64_t lowest = 0;
  int64_t highest = 0;

  bool is_constant() const { return lowest == highest; }
};

// A Mixing or Depthwise layer's filters, given the codes that its input can hold.
class Filters {
 public:
  Filters(const Graph& graph, const Node& node, std::span<const Span> input);

  // The codes that each output channel can hold.
  const std::vector<Span>& outputs() const { return outputs_; }
  // Marks the input channels whose values the `wanted` output channels depend on.
  void mark_inputs(const std::vector<bool>& wanted, std::vector<bool>& inputs) const;
  // Weights and bias that give the wanted channels their bytes, and ignore every other input.
  std::pair<Array, Array> folded(const std::vector<bool>& wanted) const;

 private:
  // Calls visit(index of the weight, input channel) for each weight of a filter that is not zero.
  template <typename Visit>
  void for_each_weight(int64_t filter, const Visit& visit) const;

  Array weights_;
  Array bias_;
  bool depthwise_;
  std::vector<Span> taps_;  // the input less its zero point, padding included
  std::vector<Span> sums_;  // with the bias
  std::vector<Span> outputs_;
};

// By tensor; empty where the tensor is not quantized.
std::vector<std::vector<Span>> code_spans(const Graph& graph);

}  // namespace thimble::channels
