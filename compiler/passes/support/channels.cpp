#include "compiler/passes/support/channels.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "compiler/ops/binary.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/pad.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/pool2d.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/reshape.h"
#include "compiler/ops/resize.h"
#include "compiler/ops/support/evaluate.h"
#include "compiler/ops/support/weighted.h"
#include "compiler/passes/support/operators.h"

namespace thimble::channels {
namespace {

bool has_channels(const TensorType& type) {
  return type.is_quantized() && type.rank() > 0 && type.elements() > 0;
}

// No sum may wrap, or its bounds would not bound the output; and the bias must hold any of them.
bool sums_are_safe(const Graph& graph, const Node& node) {
  const TensorType& weights = graph[node.inputs[1]].type;
  const bool wide = graph[node.output()].type.dtype != DType::Int8;
  const int64_t products = weights.elements() / weights.shape[0] * 128 * (wide ? 1 << 15 : 255);
  const bool wide_bias = wide && graph[node.inputs[2]].type.dtype == DType::Int64;
  const int64_t limit = (wide_bias ? int64_t{1} << 47 : INT32_MAX) - products;
  return std::ranges::all_of(graph[node.inputs[2]].constant.value().integers(),
                             [&](int64_t bias) { return bias > -limit && bias < limit; });
}

// Runs the layer once: a channel that is constant in every input, and then even in the output,
// is constant there. Padding can make it uneven.
void find_constants(const Graph& graph, const Node& node, std::vector<std::vector<Span>>& spans) {
  std::vector<Span>& output = spans[node.output()];
  std::vector<bool> known(output.size(), true);
  for (const TensorId id : node.inputs) {
    for (size_t c = 0; !graph[id].constant && c < known.size(); ++c) {
      known[c] = known[c] && !spans[id].empty() && spans[id][c % spans[id].size()].is_constant();
    }
  }
  if (std::ranges::count(known, true) == 0) return;

  std::vector<Array> operands;
  for (const TensorId id : node.inputs) {
    std::vector<int64_t> codes(graph[id].constant ? 0 : graph[id].type.elements());
    for (size_t i = 0; i < codes.size(); ++i) codes[i] = spans[id][i % spans[id].size()].lowest;
    operands.push_back(codes.empty() ? graph[id].constant.value()
                                     : Array::from_integers(graph[id].type, codes));
  }
  const std::vector<int64_t> codes =
      evaluate(*node.op, operands, graph.types(node.outputs))[0].integers();
  for (size_t i = known.size(); i < codes.size(); ++i) {
    if (codes[i] != codes[i % known.size()]) known[i % known.size()] = false;
  }
  for (size_t c = 0; c < known.size(); ++c) {
    if (known[c]) output[c] = {codes[c], codes[c]};
  }
}

}  // namespace

Role role_of(const Graph& graph, const Node& node) {
  const TensorType& output = graph[node.output()].type;
  const auto holds_codes = [&](TensorId id) { return graph[id].type.is_quantized(); };
  if (!has_channels(output) || !std::ranges::all_of(node.inputs, holds_codes)) return Role::Opaque;
  const TensorType& input = graph[node.inputs[0]].type;
  const int64_t count = output.shape.back();
  if (node.as<Binary>() || node.as<Pointwise>()) return Role::Channelwise;
  if (!has_channels(input) || graph[node.inputs[0]].constant) return Role::Opaque;

  const auto* const conv = node.as<Conv2d>();
  if (conv != nullptr || node.as<Linear>()) {
    if (!weighted::has_constants(graph, node) || !sums_are_safe(graph, node)) return Role::Opaque;
    if (conv == nullptr || conv->groups == 1) return Role::Mixing;
    return conv->groups == count && count == input.shape.back() ? Role::Depthwise : Role::Opaque;
  }
  if (input.shape.back() != count) {
    return node.as<Reshape>() && count % input.shape.back() == 0 ? Role::Flatten : Role::Opaque;
  }
  const bool keeps_channels = node.as<Pool2d>() || node.as<Resize>() || node.as<Pad>() ||
                              node.as<Reduce>() || node.as<Reshape>();
  return keeps_channels ? Role::Channelwise : Role::Opaque;
}

template <typename Visit>
void Filters::for_each_weight(int64_t filter, const Visit& visit) const {
  const int8_t* const weights = weights_.values<int8_t>().data();
  const int64_t size = weights_.size() / bias_.size();
  const int64_t depth = weights_.shape().back();
  for (int64_t tap = filter * size; tap < (filter + 1) * size; tap += depth) {
    for (int64_t c = 0; c < depth; ++c) {
      if (weights[tap + c] != 0) visit(tap + c, depthwise_ ? filter : c);
    }
  }
}

Filters::Filters(const Graph& graph, const Node& node, std::span<const Span> input)
    : weights_(graph[node.inputs[1]].constant.value()),
      bias_(graph[node.inputs[2]].constant.value()),
      depthwise_(role_of(graph, node) == Role::Depthwise) {
  const TensorType& x = graph[node.inputs[0]].type;
  const TensorType& y = graph[node.output()].type;
  const auto* const conv = node.as<Conv2d>();
  const bool padded = conv != nullptr && (conv->window.y.padded() || conv->window.x.padded());
  for (const Span& span : input) {
    Span& tap =
        taps_.emplace_back(Span{span.lowest - x.zero_point(), span.highest - x.zero_point()});
    if (padded) tap = {std::min<int64_t>(tap.lowest, 0), std::max<int64_t>(tap.highest, 0)};
  }

  const std::vector<Multiplier> multipliers = weighted::multipliers(x, weights_.type(), y);
  const CodeRange clamp = clamp_of(*node.op)->codes(y);
  const int8_t* const weights = weights_.values<int8_t>().data();
  for (const int64_t bias : bias_.integers()) {
    const Multiplier multiplier = multipliers[sums_.size()];
    Span sum{bias, bias};
    for_each_weight(std::ssize(sums_), [&](int64_t index, int64_t channel) {
      const Span& tap = taps_[channel];
      sum.lowest += weights[index] * (weights[index] > 0 ? tap.lowest : tap.highest);
      sum.highest += weights[index] * (weights[index] > 0 ? tap.highest : tap.lowest);
    });
    sums_.push_back(sum);
    const auto code = [&](int64_t value) {
      const int64_t scaled = y.dtype == DType::Int8 ? multiplier.apply(static_cast<int32_t>(value))
                                                    : multiplier.apply_wide(value);
      return std::clamp<int64_t>(scaled + y.zero_point(), clamp.lowest, clamp.highest);
    };
    // The multiplier's left shift wraps.
    const bool rises = std::max(std::abs(sum.lowest), std::abs(sum.highest)) <=
                       int64_t{INT32_MAX} >> std::clamp(multiplier.exponent, 0, 31);
    outputs_.push_back(rises || sum.is_constant() || y.dtype != DType::Int8
                           ? Span{code(sum.lowest), code(sum.highest)}
                           : Span{clamp.lowest, clamp.highest});
  }
}

void Filters::mark_inputs(const std::vector<bool>& wanted, std::vector<bool>& inputs) const {
  std::vector<uint8_t> read(taps_.size());
  for (int64_t filter = 0; filter < bias_.size(); ++filter) {
    if (!wanted[filter] || outputs_[filter].is_constant()) continue;
    for_each_weight(filter, [&](int64_t /*index*/, int64_t channel) { read[channel] = 1; });
  }
  for (size_t c = 0; c < read.size(); ++c) {
    if (read[c] != 0 && !taps_[c].is_constant()) inputs[c] = true;
  }
}

std::pair<Array, Array> Filters::folded(const std::vector<bool>& wanted) const {
  Array result(weights_.type());
  const std::span<int8_t> kept = result.mutable_values<int8_t>();
  const std::span<const int8_t> weights = weights_.values<int8_t>();
  std::vector<int64_t> bias = bias_.integers();
  for (int64_t filter = 0; filter < bias_.size(); ++filter) {
    if (!wanted[filter] || outputs_[filter].is_constant()) {
      // Any sum in its range gives a constant channel its code.
      bias[filter] = std::clamp<int64_t>(0, sums_[filter].lowest, sums_[filter].highest);
      continue;
    }
    for_each_weight(filter, [&](int64_t index, int64_t channel) {
      if (taps_[channel].is_constant()) {
        bias[filter] += weights[index] * taps_[channel].lowest;
      } else {
        kept[index] = weights[index];
      }
    });
  }
  return {result, Array::from_integers(bias_.type(), bias)};
}

std::vector<std::vector<Span>> code_spans(const Graph& graph) {
  std::vector<std::vector<Span>> spans(graph.tensors.size());
  const auto allow_any = [&](TensorId id) {
    const TensorType& type = graph[id].type;
    if (!has_channels(type)) return;
    spans[id].assign(type.shape.back(), {lowest_value(type.dtype), highest_value(type.dtype)});
  };
  for (const Port& port : graph.inputs) allow_any(port.tensor);
  for (const State& state : graph.states) allow_any(state.current);
  for (const Node& node : graph.nodes) {
    std::ranges::for_each(node.outputs, allow_any);
    const Role role = role_of(graph, node);
    if (role == Role::Mixing || role == Role::Depthwise) {
      spans[node.output()] = Filters(graph, node, spans[node.inputs[0]]).outputs();
    } else if (role != Role::Opaque) {
      find_constants(graph, node, spans);
    }
  }
  return spans;
}

}  // namespace thimble::channels
