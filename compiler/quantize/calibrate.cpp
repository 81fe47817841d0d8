#include "compiler/quantize/calibrate.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "compiler/ops/softmax.h"
#include "compiler/ops/support/evaluate.h"
#include "compiler/quantize/parallel.h"

namespace thimble {
namespace {

constexpr int64_t kFewSamples = 16;
// exp(-12) is under half a step of a 16-bit probability.
constexpr float kSoftmaxDepth = 12;

// The softmax, if any, that alone reads each tensor.
std::vector<const Node*> softmax_readers(const Graph& graph) {
  const Uses uses(graph);
  std::vector<const Node*> readers(graph.tensors.size());
  for (const Node& node : graph.nodes) {
    const auto* softmax = node.as<Softmax>();
    if (softmax && !softmax->log && softmax->beta > 0 && uses.sole_reader(node.inputs[0])) {
      readers[node.inputs[0]] = &node;
    }
  }
  return readers;
}

// Logits far below the largest of their row all give 0, so they need not stretch the range.
Array raised_logits(Array logits, float beta) {
  const std::span<float> values = logits.mutable_values<float>();
  const size_t length = logits.shape().empty() ? 1 : logits.shape().back();
  for (size_t start = 0; start < values.size(); start += length) {
    const std::span<float> row = values.subspan(start, length);
    const float floor = std::ranges::max(row) - kSoftmaxDepth / beta;
    for (float& value : row) value = std::max(value, floor);
  }
  return logits;
}

void warn_of_poor_data(const Graph& graph, const FloatSamples& samples,
                       const std::vector<Histogram>& histograms, const Observer& observer) {
  if (samples.size() < kFewSamples) {
    observer.warning(fmt::format(
        "calibration has only {} sample{}, so other inputs may be clipped; give 100 or more",
        samples.size(), samples.size() == 1 ? "" : "s"));
  }
  bool constant = false;
  for (const Port& port : graph.inputs) {
    const Interval& extent = histograms[port.tensor].extent();
    if (extent.low != extent.high) continue;
    constant = true;
    observer.warning(
        fmt::format("the calibration data for input '{}' is constant: every value is {}; give "
                    "samples like those that the model will meet",
                    port.name, extent.low));
  }
  if (constant || samples.size() < 2) return;
  const Sample first = samples.at(0);
  for (int64_t index = 1; index < samples.size(); ++index) {
    if (samples.at(index) != first) return;
  }
  observer.warning(
      fmt::format("all {} calibration samples are the same; give different ones", samples.size()));
}

}  // namespace

FloatSamples::FloatSamples(const Graph& source, const Dataset& data)
    : data_(data), buffers_(source.buffers(source.inputs)) {}

Sample FloatSamples::at(int64_t index) const {
  Sample sample = data_.at(index);
  for (size_t i = 0; i < sample.size(); ++i) {
    if (sample[i].type().is_float()) {
      for (const float value : sample[i].values<float>()) {
        if (std::isfinite(value)) continue;
        user_error("sample {} holds {} in input '{}'; remove or mend that sample", index,
                   std::isnan(value) ? "NaN" : "an infinity", buffers_[i].name);
      }
    }
    Buffer buffer = buffers_[i];
    if (sample[i].type().is_float()) buffer.type = {DType::Float32, buffer.type.shape};
    sample[i] = buffer.from_source(sample[i]);
    if (buffer.type.is_quantized()) sample[i] = to_float(sample[i]);
  }
  return sample;
}

std::vector<Histogram> calibrate(const Graph& graph, const FloatSamples& samples, int threads,
                                 const Observer& observer) {
  if (samples.size() == 0) user_error("the calibration data holds no samples");
  const std::vector<const Node*> softmaxes = softmax_readers(graph);
  std::vector<Histogram> histograms(graph.tensors.size());
  std::vector<std::mutex> locks(graph.tensors.size());
  const auto run = [&](Interpreter& interpreter, int64_t index) {
    const Sample sample = samples.at(index);
    const auto watch = [&](TensorId id, const Array& value) {
      if (!value.type().is_float()) return;
      // With a mask, the largest logit of a row may be one that takes no part.
      const bool raise = softmaxes[id] && softmaxes[id]->inputs.size() == 1;
      const Array seen = raise ? raised_logits(value, softmaxes[id]->as<Softmax>()->beta) : value;
      const std::scoped_lock lock(locks[id]);
      histograms[id].add(seen.values<float>());
    };
    try {
      interpreter.run(sample, watch);
    } catch (const UserError& error) {
      user_error("calibration sample {}: {}", index, error.what());
    }
  };

  // The samples of a model with state are consecutive steps.
  const bool in_order = !graph.states.empty();
  Interpreter stepper(graph);
  parallel_for(
      samples.size(), in_order ? 1 : threads,
      [&](int64_t index) {
        if (in_order) return run(stepper, index);
        Interpreter own = stepper;
        run(own, index);
      },
      [&](int64_t done) { observer.progress("calibrating", done, samples.size()); });
  warn_of_poor_data(graph, samples, histograms, observer);
  return histograms;
}

}  // namespace thimble
