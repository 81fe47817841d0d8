#include "compiler/quantize/widen.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "compiler/ops/fake_quantize.h"
#include "compiler/ops/support/weighted.h"
#include "compiler/quantize/diagnose.h"
#include "compiler/quantize/precision.h"
#include "compiler/quantize/weights.h"

namespace thimble {
namespace {

// Other data will give a slightly different ratio than the samples at hand.
constexpr double kMarginDecibels = 0.5;
constexpr double kAsGoodDecibels = 0.2;
constexpr int64_t kSearchMacs = 40'000'000'000;

using LayerSet = std::set<int>;

// The noise that rounding one tensor to 8 bits leaves, and the layers that must widen to end it.
struct NoiseSource {
  double share = 0;  // of the outputs' power
  LayerSet layers;
};

// The float graph, with that one tensor rounded.
Graph with_rounding(Graph graph, TensorId id, const TensorType& type) {
  const TensorId exact = graph.add_tensor(graph[id].name, graph[id].type);
  const std::optional<int> producer = Uses(graph).producer(id);
  if (producer) {
    std::ranges::replace(graph.nodes[*producer].outputs, id, exact);
  } else {
    std::ranges::find(graph.inputs, id, &Port::tensor)->tensor = exact;
  }
  FakeQuantize rounding;
  rounding.quantization = type.quantization.value();
  graph.nodes.insert(graph.nodes.begin() + producer.value_or(-1) + 1,
                     {"", make_op(rounding), {exact}, {id}});
  return graph;
}

class WideningSearch {
 public:
  WideningSearch(const WideningProblem& problem, const Observer& observer)
      : problem_(problem),
        observer_(observer),
        graph_(problem.model.graph),
        uses_(graph_),
        expected_(run(problem.reference, std::ssize(problem.samples))) {}

  Quantized run() {
    const Trial narrow = attempt({});
    target_ = problem_.goal + kMarginDecibels;
    Trial best = narrow.sqnr < target_ ? search(narrow) : narrow;
    observer_.progress(kTask, 1, 1);
    if (best.sqnr < problem_.goal) warn_of_limit(best);

    Widening summary{narrow.sqnr, best.sqnr, {}, narrow.model.graph};
    for (const int layer : best.layers) {
      const std::string& name = graph_.nodes[layer].name;
      if (std::ranges::count(summary.layers, name) == 0) summary.layers.push_back(name);
    }
    best.model.widening = std::move(summary);
    return std::move(best.model);
  }

 private:
  static constexpr std::string_view kTask = "choosing 16-bit layers";

  struct Trial {
    LayerSet layers;
    Quantized model;
    double sqnr = 0;
  };

  Trial search(const Trial& narrow) {
    LayerSet all;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      if (is_free(index)) all.insert(index);
    }
    Trial best = attempt(all);
    if (best.sqnr < problem_.goal) {
      target_ = best.sqnr - kAsGoodDecibels;
    } else {
      target_ = std::min(target_, best.sqnr);
    }
    if (narrow.sqnr >= target_) return narrow;
    for (const int layer : all) {
      extra_cycles_[layer] =
          std::max(cycles_of(best.model.graph, layer) - cycles_of(narrow.model.graph, layer), 1.0);
    }
    measure_sources(narrow.model.graph);

    const std::vector<LayerSet> ladder = order_by_worth();
    for (size_t low = 0, high = ladder.size(); low < high;) {
      const size_t middle = (low + high) / 2;
      Trial trial = attempt(ladder[middle]);
      if (trial.sqnr >= target_) {
        high = middle;
        best = std::move(trial);
      } else {
        low = middle + 1;
      }
    }
    return pruned(std::move(best));
  }

  // The order is greedy, so a late step may have made an early one needless.
  Trial pruned(Trial best) {
    std::vector<int> layers(best.layers.begin(), best.layers.end());
    std::ranges::stable_sort(layers, std::greater(), [&](int i) { return extra_cycles_.at(i); });
    int64_t attempts = std::clamp<int64_t>(affordable_runs() / std::ssize(expected_) / 8, 2, 32);
    for (const int layer : layers) {
      LayerSet fewer = best.layers;
      fewer.erase(layer);
      const double slack = std::pow(10, -target_ / 10) - std::pow(10, -best.sqnr / 10);
      // Widening for only some of a tensor's readers helps more than the estimate allows.
      if (removed_by(best.layers) - removed_by(fewer) > 3 * slack) continue;
      if (attempts-- == 0) break;
      Trial trial = attempt(fewer);
      if (trial.sqnr >= target_ &&
          problem_.cost(trial.model.graph) < problem_.cost(best.model.graph)) {
        best = std::move(trial);
      }
    }
    return best;
  }

  bool is_free(int index) const {
    const Node& node = graph_.nodes[index];
    return !problem_.wishes.layers[index] && !problem_.model.pins[node.output()] &&
           !follows_neighbours(graph_, node);
  }

  int64_t affordable_runs() const { return kSearchMacs / (total_macs(graph_) + 1); }

  std::vector<Sample> run(const Graph& graph, int64_t count) const {
    std::vector<Sample> outputs(count);
    for_each_sample(
        {&graph}, count, problem_.threads, [&](int64_t index, std::span<Interpreter> interpreters) {
          outputs[index] = interpreters[0].run(as_inputs_of(graph, problem_.samples[index]));
        });
    return outputs;
  }

  // Of the worst real output.
  double sqnr_of(const Graph& graph, int64_t count) const {
    const std::vector<Sample> actual = run(graph, count);
    double worst = std::numeric_limits<double>::infinity();
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      Noise noise;
      for (int64_t n = 0; n < count; ++n) noise += Noise::between(expected_[n][i], actual[n][i]);
      if (expected_[0][i].type().is_real()) worst = std::min(worst, noise.decibels());
    }
    return worst;
  }

  Trial attempt(const LayerSet& layers) {
    // The number of attempts is not known ahead.
    observer_.progress(kTask, attempts_, attempts_ + 4);
    ++attempts_;
    Wishes wishes = problem_.wishes;
    for (const int layer : layers) wishes.layers[layer] = Precision::Int16;
    Trial trial{layers, problem_.quantize(wishes)};
    trial.sqnr = sqnr_of(trial.model.graph, std::ssize(expected_));
    return trial;
  }

  double cycles_of(Graph quantized, int layer) const {
    const TensorId output = graph_.nodes[layer].output();
    std::erase_if(quantized.nodes, [&](const Node& node) { return node.output() != output; });
    return problem_.cost(quantized);
  }

  void add_readers(TensorId id, LayerSet& layers, std::set<TensorId>& visited) const {
    if (!graph_[id].type.is_real() || !visited.insert(id).second) return;
    for (const int reader : uses_.readers(id)) {
      const Node& node = graph_.nodes[reader];
      if (is_free(reader)) layers.insert(reader);
      if (follows_neighbours(graph_, node)) add_readers(node.output(), layers, visited);
    }
    for (const State& state : graph_.states) {
      if (state.next == id) add_readers(state.current, layers, visited);
    }
  }

  void measure_sources(const Graph& narrow) {
    std::vector<TensorId> rounded;
    for (const Port& port : graph_.inputs) rounded.push_back(port.tensor);
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const std::vector<TensorId>& outputs = graph_.nodes[index].outputs;
      if (is_free(index)) rounded.insert(rounded.end(), outputs.begin(), outputs.end());
    }
    const int64_t count =
        std::clamp<int64_t>(affordable_runs() / std::ssize(rounded), 1, std::ssize(expected_));
    for (const TensorId id : rounded) {
      if (narrow[id].type.dtype != DType::Int8) continue;
      const double sqnr = sqnr_of(with_rounding(problem_.reference, id, narrow[id].type), count);
      NoiseSource source{std::pow(10, -sqnr / 10)};
      if (const auto producer = uses_.producer(id)) source.layers.insert(*producer);
      std::set<TensorId> visited;
      add_readers(id, source.layers, visited);
      sources_.push_back(source);
    }
  }

  double removed_by(const LayerSet& layers) const {
    double share = 0;
    for (const NoiseSource& source : sources_) {
      if (std::ranges::includes(layers, source.layers)) share += source.share;
    }
    return share;
  }

  // Ever larger sets; each adds what ends one more source, at the best rate.
  std::vector<LayerSet> order_by_worth() const {
    std::vector<LayerSet> ladder;
    for (LayerSet wide;;) {
      const double removed = removed_by(wide);
      double best_worth = 0;
      LayerSet best;
      for (const NoiseSource& source : sources_) {
        LayerSet more = wide;
        double cycles = 0;
        for (const int layer : source.layers) {
          if (more.insert(layer).second) cycles += extra_cycles_.at(layer);
        }
        const double worth = cycles > 0 ? (removed_by(more) - removed) / cycles : 0;
        if (worth > best_worth) {
          best_worth = worth;
          best = more;
        }
      }
      if (best.empty()) return ladder;
      wide = ladder.emplace_back(std::move(best));
    }
  }

  void warn_of_limit(const Trial& best) const {
    const std::vector<LayerError> layers =
        diagnose(best.model, [&](int64_t index) { return problem_.samples[index]; },
                 std::ssize(expected_), problem_.threads, {});
    // Layers left at 8 bits by the search were not worth widening, so they are not the limit.
    const auto chosen_narrow = [&](const LayerError& layer) {
      const std::optional<int> producer = uses_.producer(layer.tensor);
      return layer.dtype == DType::Int8 && producer && is_free(*producer);
    };
    const auto worst = std::ranges::min_element(layers, {}, [&](const LayerError& layer) {
      return std::pair(chosen_narrow(layer), layer.own.decibels());
    });
    std::string cause;
    if (worst != layers.end()) {
      cause = fmt::format(
          "; it is limited most by {} '{}' ({:.1f} dB on its own), {}",
          worst->op == "input" ? "input" : "layer", worst->name, worst->own.decibels(),
          worst->clipped > 0            ? "whose range clips its values"
          : worst->dtype == DType::Int8 ? "which the settings or the model keep at 8 bits"
          : has_weights(worst->tensor)  ? "whose weights have 8 bits"
                                        : "which 16 bits cannot compute more exactly");
    }
    observer_.warning(
        fmt::format("--min-sqnr {:g} is out of reach: the best plan gives {:.1f} dB{}",
                    problem_.goal, best.sqnr, cause));
  }

  bool has_weights(TensorId output) const {
    const std::optional<int> producer = uses_.producer(output);
    return producer && (weighted::has_constants(graph_, graph_.nodes[*producer]) ||
                        is_recurrent(graph_.nodes[*producer]));
  }

  const WideningProblem& problem_;
  const Observer& observer_;
  const Graph& graph_;
  Uses uses_;
  std::vector<Sample> expected_;
  double target_ = 0;
  int64_t attempts_ = 0;
  std::map<int, double> extra_cycles_;  // by layer
  std::vector<NoiseSource> sources_;
};

}  // namespace

Quantized widen(const WideningProblem& problem, const Observer& observer) {
  return WideningSearch(problem, observer).run();
}

}  // namespace thimble
