#include "compiler/quantize/clusters.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "compiler/ir/control.h"
#include "compiler/ops/attention.h"
#include "compiler/ops/batch_matmul.h"
#include "compiler/ops/binary.h"
#include "compiler/ops/cast.h"
#include "compiler/ops/compare.h"
#include "compiler/ops/embedding.h"
#include "compiler/ops/pad.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/pool2d.h"
#include "compiler/ops/reshape.h"
#include "compiler/ops/rotary.h"
#include "compiler/ops/softmax.h"
#include "compiler/ops/support/weighted.h"
#include "compiler/ops/transpose.h"
#include "compiler/quantize/ranges.h"
#include "compiler/quantize/samples.h"
#include "compiler/quantize/signals.h"
#include "compiler/quantize/visibility.h"
#include "compiler/quantize/weights.h"

namespace thimble {
namespace {

// Whether a node that never rescales gives values in `room` whenever its input holds such.
bool stays_in(const Node& node, const Interval& room) {
  if (const auto* pad = node.as<Pad>()) {
    // An infinite fill is meant to saturate.
    return pad->mode != Pad::Mode::Constant || !std::isfinite(pad->value) ||
           holds(room, {pad->value, pad->value});
  }
  if (const auto* pool = node.as<Pool2d>()) {
    return !pool->divisor || *pool->divisor >= pool->window.taps();
  }
  if (const auto* clamp = node.as<Pointwise>()) {
    return holds(room,
                 {static_cast<float>((*clamp)(room.low)), static_cast<float>((*clamp)(room.high))});
  }
  return true;
}

class Clusterer {
 public:
  Clusterer(const Prepared& model, const Wishes& wishes, const Widths& widths,
            const std::vector<Histogram>& seen, RangeMethod method)
      : graph_(model.graph),
        wishes_(wishes),
        widths_(widths),
        calibrated_(!seen.empty()),
        seen_(calibrated_ ? seen : none_),
        method_(method),
        visible_(visible_intervals(graph_, seen_, widths, wishes)),
        owner_(graph_.tensors.size()),
        clusters_(graph_.tensors.size()),
        implied_(graph_.tensors.size()),
        passers_(graph_.tensors.size()) {
    std::iota(owner_.begin(), owner_.end(), 0);
    for (TensorId id = 0; id < std::ssize(graph_.tensors); ++id) {
      clusters_[id].members = clusters_[id].watched = {id};
      if (const auto& pin = model.pins[id]) {
        if (!pin->type.quantization->per_channel()) clusters_[id].fixed = pin->type.quantization;
        implied_[id] = pin->implied;
      } else if (wishes.ranges[id]) {
        clusters_[id].fixed = parameters_for(*wishes.ranges[id], widths.tensors[id]);
      }
    }
    for (const Port& port : graph_.inputs) {
      std::optional<Quantization>& fixed = clusters_[port.tensor].fixed;
      if (!fixed && widths.tensors[port.tensor] == DType::Int16)
        fixed = pcm_parameters(graph_, port.tensor, seen_[port.tensor]);
    }
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      if (!only_selects(graph_.nodes[index])) continue;
      for (const TensorId id : shared_inputs(index)) passers_[id].insert(index);
    }
    for (const Node& node : graph_.nodes) {
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        const TensorId id = node.outputs[i];
        const auto fixed = node.op->fixed_output(i, widths.tensors[id]);
        if (!fixed || clusters_[id].fixed) continue;
        // Attention that is spread over many tokens would use only the lowest codes.
        const float peak = seen_[id].extent().high;
        const bool spread = wishes.fit_softmax && node.as<Softmax>() &&
                            (wishes.fit_output_softmax || !uses_.escapes(id)) && peak > 0 &&
                            peak < 0.25F;
        clusters_[id].fixed =
            spread ? parameters_for({0, 2 * peak}, fixed->dtype) : fixed->quantization;
      }
    }
  }

  Encodings run() {
    for (const Carry& carry : carries_of(graph_)) join_unless_cut(carry.current, carry.next);
    // Chains first, so that the cost of each meeting of ranges is known when it is weighed.
    for (size_t index = 0; index < graph_.nodes.size(); ++index) join_chain(index);
    for (size_t index = 0; index < graph_.nodes.size(); ++index) join_meeting(index);
    for (size_t index = 0; index < graph_.nodes.size(); ++index) join_rounds(index);

    Encodings result{.visible = visible_};
    for (const Tensor& tensor : graph_.tensors) result.types.push_back(tensor.type);
    result.narrowed.resize(graph_.tensors.size());
    encode_all(result);
    // A coarser tensor may ask the same of its readers' outputs, and round a loop without end.
    constexpr int kMostRounds = 4;
    for (int round = 0; round < kMostRounds && coarsen_shared_outputs(result.types); ++round)
      encode_all(result);
    return result;
  }

 private:
  struct Cluster {
    std::vector<TensorId> members;
    std::vector<TensorId> watched;  // the members that may still matter
    std::optional<Quantization> fixed;
    bool chosen = false;  // `fixed` comes from the data, and not from the model or the user
  };

  Cluster& cluster(TensorId id) { return clusters_[owner_[id]]; }

  std::vector<TensorId> shared_inputs(size_t index) const {
    const Node& node = graph_.nodes[index];
    std::vector<TensorId> ids;
    if (widths_.layers[index] == Precision::Float || is_requantize(node)) return ids;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.op->role(i) == InputRole::Shared && graph_[node.inputs[i]].type.is_real()) {
        ids.push_back(node.inputs[i]);
      }
    }
    return ids;
  }

  void join(TensorId a, TensorId b) {
    Cluster& from = cluster(a);
    Cluster& to = cluster(b);
    if (&from == &to || !graph_[b].type.is_real() || widths_.tensors[a] != widths_.tensors[b] ||
        (from.fixed && to.fixed && from.fixed != to.fixed)) {
      return;
    }
    // A constant is quantized anew for each reader: it only lends parameters that it came with.
    if (!to.fixed) to.fixed = from.fixed;
    if (graph_[a].constant) return;
    // The smaller one moves, or a long chain would take quadratic time.
    const bool keeps_from = from.members.size() > to.members.size();
    Cluster& kept = keeps_from ? from : to;
    const Cluster& moved = keeps_from ? to : from;
    const TensorId owner = owner_[keeps_from ? a : b];
    kept.fixed = to.fixed;
    for (const TensorId id : moved.members) owner_[id] = owner;
    kept.members.insert(kept.members.end(), moved.members.begin(), moved.members.end());
    kept.watched.insert(kept.watched.end(), moved.watched.begin(), moved.watched.end());
  }

  // The members of the cluster that matter. As clusters only grow, the others never will again.
  const std::vector<TensorId>& watched(TensorId id) {
    std::erase_if(cluster(id).watched, [&](TensorId member) { return !matters(member); });
    return cluster(id).watched;
  }

  void join_unless_cut(TensorId a, TensorId b) {
    if (!cuts_off(a, b) && !cuts_off(b, a)) join(a, b);
  }

  void join_chain(size_t index) {
    const std::vector<TensorId> inputs = shared_inputs(index);
    if (inputs.size() != 1) return;
    const Node& node = graph_.nodes[index];
    const TensorId input = inputs[0];
    const TensorId output = node.output();
    if (widths_.tensors[input] != widths_.tensors[output]) return;
    // A loop's values may grow far beyond the one that it starts from.
    if (node.as<control::Carried>() && !graph_[input].constant && cramps(input, output, index))
      return;
    if (cluster(input).fixed) {
      if (!stays_in(node, extent(input))) return;
      // The model rounds this output again anyway, and a requantization follows for that.
      if (implied_[output]) cluster(output).fixed.reset();
    }
    // To clip and then select is to select and then clip; not so for an average.
    if (!cuts_off(output, input, only_selects(node) ? std::optional(index) : std::nullopt)) {
      join(input, output);
    }
  }

  void join_meeting(size_t index) {
    const Node& node = graph_.nodes[index];
    // Equal values stay equal only under equal parameters.
    if (node.as<Compare>() && is_activation(graph_[node.inputs[0]]) &&
        is_activation(graph_[node.inputs[1]]) && !cramps(node.inputs[0], node.inputs[1], index) &&
        !cramps(node.inputs[1], node.inputs[0], index)) {
      join_unless_cut(node.inputs[0], node.inputs[1]);
    }
    std::vector<TensorId> inputs = shared_inputs(index);
    if (inputs.size() < 2) return;
    std::ranges::stable_sort(inputs, std::greater(), [&](TensorId id) {
      return cluster(id).fixed ? representable(fixed_type(id)).width() : 0;
    });
    const TensorId output = node.output();
    if (!calibrated_ && !cluster(output).fixed && !hold_given_ranges(inputs, output)) return;
    for (const TensorId id : inputs) {
      const bool clips = (calibrated_ && cuts_off(id, output)) || cuts_off(output, id, index);
      if (!clips && !cramps(id, output, index) && !cramps(output, id, index)) {
        join(id, output);
      }
    }
  }

  void join_rounds(size_t index) {
    for (const auto [current, next] : control::pairs_of(graph_.nodes[index])) {
      if (is_activation(graph_[next]) && !cramps(next, current, index))
        join_unless_cut(next, current);
    }
  }

  // Without calibration, all that is known of the values that meet is the ranges that they were
  // given. If the first and widest does not hold the rest, the output gets a range that does.
  // False for a constant beyond them all: only data can tell whether it may saturate.
  bool hold_given_ranges(const std::vector<TensorId>& inputs, TensorId output) {
    Interval all;
    for (const TensorId id : inputs) {
      if (cluster(id).fixed) all = all.hull(extent(id));
    }
    if (all.empty()) return true;
    for (const TensorId id : inputs) {
      if (graph_[id].constant && !holds(all, finite_extent(*graph_[id].constant))) return false;
    }
    if (!holds(extent(inputs.front()), all)) {
      cluster(output).fixed = parameters_for(all, widths_.tensors[output]);
    }
    return true;
  }

  TensorType fixed_type(TensorId id) { return {widths_.tensors[id], {}, cluster(id).fixed}; }

  // Whether the parameters fixed for `giver` would clip values of `taker`'s cluster that matter to
  // a reader other than `except`. Without calibration, only an average is suspected of that.
  bool cuts_off(TensorId giver, TensorId taker, std::optional<size_t> except = std::nullopt) {
    if (!cluster(giver).fixed || cluster(taker).fixed || graph_[taker].constant) return false;
    const auto averages = [&](int reader) { return !only_selects(graph_.nodes[reader]); };
    if (calibrated_ && holds(extent(giver), extent(taker))) return false;
    return std::ranges::any_of(watched(taker), [&](TensorId member) {
      return calibrated_ ? matters(member, except)
                         : std::ranges::any_of(uses_.readers(member), averages);
    });
  }

  // Whether sharing with `other` would cost the readers of `id`'s cluster, apart from the node in
  // question, too much resolution.
  bool cramps(TensorId id, TensorId other, size_t node) {
    const Interval own = extent(id).hull({0, 0});
    if (cluster(id).fixed || own.width() == 0 ||
        own.hull(extent(other)).width() <= own.width() * kMostCoarsening) {
      return false;
    }
    return std::ranges::any_of(watched(id), [&](TensorId member) { return matters(member, node); });
  }

  // Whether anything looks at the tensor's values, other than to pass them on within its cluster.
  bool matters(TensorId id, std::optional<size_t> except = std::nullopt) const {
    return uses_.escapes(id) || std::ranges::any_of(uses_.readers(id), [&](size_t reader) {
             const bool passes_on = passers_[id].contains(reader) &&
                                    owner_[graph_.nodes[reader].output()] == owner_[id];
             return reader != except && !passes_on;
           });
  }

  // The earliest tensor of the cluster with just the same values, in whatever order.
  TensorId original(TensorId id) const {
    while (const auto producer = uses_.producer(id)) {
      const Node& node = graph_.nodes[*producer];
      if (!(node.as<Reshape>() || node.as<Transpose>()) || owner_[node.inputs[0]] != owner_[id])
        break;
      id = node.inputs[0];
    }
    return id;
  }

  bool is_sparse(TensorId id) const {
    constexpr int64_t kFewValues = 1024;
    const std::optional<int> producer = uses_.producer(id);
    // Where some samples are far fainter than others, those need the codes more.
    constexpr float kWidestLevels = 16;
    const bool levels_are_alike = std::ranges::all_of(graph_.inputs, [&](const Port& port) {
      return seen_[port.tensor].faintest() * kWidestLevels >= seen_[port.tensor].extent().reach();
    });
    return levels_are_alike && producer &&
           weighted::has_constants(graph_, graph_.nodes[*producer]) &&
           geometry(graph_.nodes[*producer]).clamp == Clamp{0} &&
           graph_[id].type.elements() <= kFewValues;
  }

  // Rearranged values count once, so that ranges do not depend on the layout.
  std::vector<Evidence> evidence(TensorId id) {
    std::map<TensorId, Evidence> by_original;
    for (const TensorId member : watched(id)) {
      Evidence& part =
          by_original.try_emplace(original(member), Evidence{&seen_[member], {}}).first->second;
      // They differ only where calibration has raised a softmax's logits.
      if (seen_[member].extent().low < part.histogram->extent().low)
        part.histogram = &seen_[member];
      part.visible = part.visible.hull(visible_[member]);
      part.is_output |= uses_.escapes(member);
      part.is_sparse = is_sparse(original(member)) && !part.is_output;
      part.is_index |= std::ranges::any_of(uses_.readers(member), [&](int reader) {
        const auto* cast = graph_.nodes[reader].as<Cast>();
        return cast && cast->to == DType::Int32;
      });
    }
    std::vector<Evidence> result;
    result.reserve(by_original.size());
    for (const auto& entry : by_original) result.push_back(entry.second);
    return result;
  }

  Interval extent(TensorId id) {
    if (cluster(id).fixed) return representable(fixed_type(id));
    Interval result;
    for (const Evidence& part : evidence(id)) result = result.hull(part.extent());
    return result;
  }

  // Below this output scale, the node's rescaling could overflow 32 bits. Only a layer that is
  // nearly dead on the calibration data comes close to it.
  float finest_scale(const Node& node, const std::vector<TensorType>& types) const {
    const auto reach = [&](TensorId id) {
      if (!graph_[id].type.is_real()) return 0.0F;
      return graph_[id].constant ? finite_extent(*graph_[id].constant).reach()
                                 : representable(types[id]).reach();
    };
    const bool wide = widths_.tensors[node.output()] == DType::Int16;
    if (weighted::has_constants(graph_, node)) {
      const float largest = largest_output(*graph_[node.inputs[1]].constant,
                                           *graph_[node.inputs[2]].constant, reach(node.inputs[0]));
      if (!wide) return largest * 0x1p-28F;
      // The rescale must also stay below 2^14 if the weights are later given 4 bits, and fitted.
      return std::max(largest * 0x1p-34F, reach(node.inputs[1]) * 0x1p-29F * reach(node.inputs[0]));
    }
    if (node.as<Attention>()) return reach(node.inputs[Attention::kValues]) * 0x1p-25F;
    if (node.as<Embedding>()) return reach(node.inputs[1]) * 0x1p-28F;
    if (node.as<Rotary>()) {
      return reach(node.inputs[0]) * std::max(reach(node.inputs[1]), reach(node.inputs[2])) *
             0x1p-24F;
    }
    if (node.as<Unembedding>()) {
      return largest_output(*graph_[node.inputs[1]].constant, *graph_[node.inputs[2]].constant,
                            reach(node.inputs[0])) *
             0x1p-24F;
    }
    const auto* binary = node.as<Binary>();
    if (const auto* matmul = node.as<BatchMatmul>()) {
      const auto depth = static_cast<float>(graph_[node.inputs[0]].type.shape[2]);
      return reach(node.inputs[0]) * reach(node.inputs[1]) * depth * std::abs(matmul->alpha) *
             (wide ? 0x1p-34F : 0x1p-28F);
    }
    if (binary && binary->kind == Binary::Kind::Mul) {
      return reach(node.inputs[0]) * reach(node.inputs[1]) * 0x1p-28F;
    }
    if (binary && (binary->kind == Binary::Kind::Add || binary->kind == Binary::Kind::Sub)) {
      return std::max(reach(node.inputs[0]), reach(node.inputs[1]) * std::abs(binary->alpha)) *
             (wide ? 0x1p-28F : 0x1p-24F);
    }
    return 0;
  }

  // Attention takes no zero point of theirs.
  bool holds_queries(const Cluster& cluster) const {
    return std::ranges::any_of(cluster.members, [&](TensorId id) {
      return std::ranges::any_of(uses_.readers(id), [&](int reader) {
        return graph_.nodes[reader].as<Attention>() && graph_.nodes[reader].inputs[0] == id;
      });
    });
  }

  // Whether the scale had to change.
  static bool coarsen(Cluster& cluster, float finest) {
    // The bound may itself have overflowed; under this scale every code is still a float.
    finest = std::min(finest, 0x1p111F);
    if (!cluster.chosen || !(cluster.fixed->scales[0] < finest)) return false;
    cluster.fixed->scales[0] = finest;
    return true;
  }

  // A cluster's scale is chosen for its first member, and may be too fine for a later layer's sums.
  bool coarsen_shared_outputs(const std::vector<TensorType>& types) {
    bool changed = false;
    for (const Node& node : graph_.nodes) {
      if (weighted::has_constants(graph_, node) || node.as<BatchMatmul>())
        changed |= coarsen(cluster(node.output()), finest_scale(node, types));
    }
    return changed;
  }

  void encode_all(Encodings& result) {
    for (const Port& port : graph_.inputs) encode(port.tensor, 0, result);
    for (const State& state : graph_.states) encode(state.current, 0, result);
    for (const Node& node : graph_.nodes) {
      for (const TensorId id : node.outputs) encode(id, finest_scale(node, result.types), result);
    }
  }

  void encode(TensorId id, float finest, Encodings& result) {
    if (!graph_[id].type.is_real()) return;
    const DType dtype = widths_.tensors[id];
    Cluster& own = cluster(id);
    if (!own.fixed) {
      if (!calibrated_ && !evidence(id).empty()) refuse_without_calibration(id);
      own.fixed = choose_parameters(evidence(id), dtype, method_);
      if (dtype == DType::Int8 && holds_queries(own))
        own.fixed = symmetric_parameters(representable(fixed_type(id)));
      own.chosen = true;
      coarsen(own, finest);
    }
    result.types[id] = {dtype, graph_[id].type.shape, own.fixed};
    if (dtype != DType::Int16) return;
    const Evidence alone{&seen_[id], visible_[id]};
    result.narrowed[id] = wishes_.ranges[id] ? parameters_for(*wishes_.ranges[id], DType::Int8)
                          : calibrated_
                              ? choose_parameters({&alone, 1}, DType::Int8, method_)
                              : parameters_for(representable(result.types[id]), DType::Int8);
  }

  [[noreturn]] void refuse_without_calibration(TensorId id) const {
    const auto producer = uses_.producer(id);
    user_error(
        "the model is in float at {} '{}', so it needs calibration data: give --calib a .npy or "
        ".npz file with 100 or so typical inputs",
        producer ? "layer" : "input", producer ? graph_.nodes[*producer].name : graph_[id].name);
  }

  const Graph& graph_;
  Uses uses_{graph_};
  const Wishes& wishes_;
  const Widths& widths_;
  bool calibrated_;
  std::vector<Histogram> none_{graph_.tensors.size()};
  const std::vector<Histogram>& seen_;
  RangeMethod method_;
  std::vector<Interval> visible_;
  std::vector<TensorId> owner_;    // the index of each tensor's cluster
  std::vector<Cluster> clusters_;  // those that own no tensor are stale
  std::vector<bool> implied_;
  std::vector<std::set<size_t>> passers_;  // each tensor's readers that only select its values
};

}  // namespace

Encodings choose_encodings(const Prepared& model, const Wishes& wishes, const Widths& widths,
                           const std::vector<Histogram>& seen, RangeMethod method) {
  return Clusterer(model, wishes, widths, seen, method).run();
}

}  // namespace thimble
