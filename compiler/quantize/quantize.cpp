#include "compiler/quantize/quantize.h"

#include <algorithm>
#include <cmath>

#include "compiler/quantize/calibrate.h"
#include "compiler/quantize/diagnose.h"
#include "compiler/quantize/equalize.h"
#include "compiler/quantize/fit.h"
#include "compiler/quantize/rewrite.h"
#include "compiler/quantize/widen.h"

namespace thimble {
namespace {

class Quantizer {
 public:
  Quantizer(const Graph& graph, const QuantizeOptions& options, const Observer& observer)
      : options_(options),
        observer_(observer),
        model_(prepare(graph, observer)),
        wishes_(match_settings(model_.graph, options)),
        reference_(dequantized(graph)) {}

  // Whether the source model leaves anything to be chosen by data.
  bool needs_data() const {
    const Graph& graph = model_.graph;
    const Uses uses(graph);
    for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
      const bool used = uses.escapes(id) || !uses.readers(id).empty();
      if (used && is_activation(graph[id]) && !model_.pins[id]) return true;
    }
    return false;
  }

  void learn_from(const FloatSamples& samples) {
    if (samples.size() == 0) user_error("the calibration data holds no samples");
    held_ = hold_samples(reference_, samples);
    if (options_.equalize) equalize_channels();
    seen_ = calibrate(reference_, samples, options_.threads, observer_);
    seen_.resize(model_.graph.tensors.size());
  }

  Quantized run() const { return quantize(wishes_, held_, observer_); }

  Quantized run_for_goal(const FloatSamples& samples, const CostFunction& cost) const {
    constexpr int64_t kFewestToSplit = 8;
    std::vector<Sample> fitting = held_;
    std::vector<Sample> judging;
    if (!reference_.states.empty() || std::ssize(held_) < kFewestToSplit) {
      // Steps of a model with state must be consecutive, and few samples cannot be split.
      const int64_t count = std::min(samples.size(), std::max(std::ssize(held_), kFewestToSplit));
      for (int64_t index = 0; index < count; ++index) judging.push_back(samples.at(index));
    } else {
      // Weights do better on the samples that they were fitted to, so others are the judges.
      fitting.clear();
      for (size_t i = 0; i < held_.size(); ++i)
        (i % 3 == 0 ? judging : fitting).push_back(held_[i]);
    }
    return widen({model_, wishes_, reference_, judging,
                  [&](const Wishes& wishes) { return quantize(wishes, fitting, {}); }, cost,
                  options_.min_sqnr.value(), options_.threads},
                 observer_);
  }

 private:
  void equalize_channels() {
    std::vector<bool> frozen;
    for (size_t id = 0; id < reference_.tensors.size(); ++id) {
      const Tensor& tensor = model_.graph.tensors[id];
      frozen.push_back(model_.pins[id] || wishes_.ranges[id] || !tensor.type.is_float());
    }
    for (const TensorId id : equalize(reference_, held_, frozen, options_.threads)) {
      model_.graph[id] = reference_[id];
    }
  }

  Quantized quantize(const Wishes& wishes, const std::vector<Sample>& samples,
                     const Observer& observer) const {
    const Widths widths = assign_widths(model_, wishes);
    const Encodings encodings = choose_encodings(model_, wishes, widths, seen_, options_.ranges);
    Graph graph = rewrite_in_integers(model_, widths, encodings);
    if (!samples.empty() && (options_.fit_weights || options_.correct_bias)) {
      graph = fit_weights(std::move(graph), model_.graph, reference_, samples, options_, observer);
    }
    return {std::move(graph), reference_, encodings.visible};
  }

  const QuantizeOptions& options_;
  const Observer& observer_;
  Prepared model_;
  Wishes wishes_;
  Graph reference_;
  std::vector<Sample> held_;
  std::vector<Histogram> seen_;
};

}  // namespace

Quantized quantize_graph(const Graph& graph, const Dataset* calibration,
                         const QuantizeOptions& options, const CostFunction& cost,
                         const Observer& observer) {
  if (options.min_sqnr && !std::isfinite(*options.min_sqnr)) {
    user_error("--min-sqnr takes a number of decibels, such as 40");
  }
  Quantizer quantizer(graph, options, observer);
  if (!calibration) {
    if (options.min_sqnr) user_error("--min-sqnr needs samples to measure on: give --calib");
    return quantizer.run();
  }
  const FloatSamples samples(graph, *calibration);
  if (quantizer.needs_data() || options.min_sqnr) quantizer.learn_from(samples);
  Quantized result = options.min_sqnr ? quantizer.run_for_goal(samples, cost) : quantizer.run();
  if (quantizer.needs_data()) warn_of_unreachable_thresholds(result.graph, observer);
  constexpr int64_t kReportMacs = 2'000'000'000;
  const int64_t count = std::clamp<int64_t>(kReportMacs / (total_macs(graph) + 1), 1, 16);
  result.errors = diagnose(
      result, [&](int64_t index) { return samples.at(index); }, std::min(count, samples.size()),
      options.threads, observer);
  return result;
}

}  // namespace thimble
