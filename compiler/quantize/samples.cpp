#include "compiler/quantize/samples.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/quantize/parallel.h"

namespace thimble {
namespace {

int64_t peak_live_bytes(const Graph& graph) {
  const Uses uses(graph);
  int64_t live = 0;
  for (const Port& port : graph.inputs) live += 2 * graph[port.tensor].type.bytes();
  int64_t peak = live;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    for (const TensorId id : node.outputs) live += graph[id].type.bytes();
    peak = std::max(peak, live);
    for (const TensorId id : std::set(node.inputs.begin(), node.inputs.end())) {
      if (!graph[id].constant && uses.readers(id).back() == index) live -= graph[id].type.bytes();
    }
  }
  return peak;
}

}  // namespace

FloatSamples::FloatSamples(const Graph& graph, const Dataset& data)
    : data_(data), buffers_(graph.buffers(graph.inputs)) {}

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

Sample as_inputs_of(const Graph& graph, Sample inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = graph[graph.inputs[i].tensor].type;
    if (type.is_quantized()) inputs[i] = quantize(inputs[i], type.dtype, *type.quantization);
  }
  return inputs;
}

void for_each_sample(const std::vector<const Graph*>& graphs, int64_t count, int threads,
                     const std::function<void(int64_t, std::span<Interpreter>)>& work,
                     const std::function<void(int64_t)>& progress) {
  std::vector<Interpreter> interpreters;
  interpreters.reserve(graphs.size());
  for (const Graph* graph : graphs) interpreters.emplace_back(*graph);
  const bool in_order = !graphs.front()->states.empty();
  parallel_for(
      count, in_order ? 1 : threads,
      [&](int64_t index) {
        if (in_order) return work(index, interpreters);
        std::vector<Interpreter> own = interpreters;
        work(index, own);
      },
      progress);
}

int64_t total_macs(const Graph& graph) {
  int64_t macs = 0;
  for (const Node& node : graph.nodes) macs += graph.macs(node);
  return macs;
}

Graph without_state(Graph graph) {
  for (const State& state : graph.states) graph.inputs.push_back({{state.name}, state.current});
  graph.states.clear();
  return graph;
}

std::vector<Sample> hold_samples(const Graph& graph, const FloatSamples& samples) {
  constexpr int64_t kMostSamples = 512;
  constexpr int64_t kMostMacs = 40'000'000'000;
  constexpr int64_t kMostBytes = int64_t{192} << 20;
  const int64_t affordable = std::min(kMostMacs / (total_macs(graph) + 1),
                                      kMostBytes / (peak_live_bytes(without_state(graph)) + 1));
  const int64_t count = std::min(std::clamp<int64_t>(affordable, 1, kMostSamples), samples.size());

  std::vector<Sample> held;
  Interpreter interpreter(graph);
  for (int64_t index = 0; std::ssize(held) < count; ++index) {
    const bool wanted = index == std::ssize(held) * samples.size() / count;
    if (!wanted && graph.states.empty()) continue;
    const Sample inputs = samples.at(index);
    if (wanted) held.push_back(inputs);
    if (graph.states.empty()) continue;
    interpreter.run(inputs, [&](TensorId id, const Array& value) {
      if (wanted && std::ranges::count(graph.states, id, &State::current) > 0) {
        held.back().push_back(value);
      }
    });
  }
  return held;
}

}  // namespace thimble
