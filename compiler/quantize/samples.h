#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "compiler/data/dataset.h"
#include "compiler/ir/graph.h"
#include "compiler/ops/support/evaluate.h"

namespace thimble {

// Reads the samples of a dataset that was matched to `graph` as the inputs of its float form.
class FloatSamples {
 public:
  FloatSamples(const Graph& graph, const Dataset& data);

  int64_t size() const { return data_.size(); }
  // Refuses NaN and infinity.
  Sample at(int64_t index) const;

 private:
  const Dataset& data_;
  std::vector<Buffer> buffers_;
};

// Quantizes the float inputs that `graph` takes as codes.
Sample as_inputs_of(const Graph& graph, Sample inputs);

// Calls `work` for each index, with an interpreter for each graph: on several threads or, as the
// samples of a model with state are consecutive steps, in order on the same interpreters.
void for_each_sample(const std::vector<const Graph*>& graphs, int64_t count, int threads,
                     const std::function<void(int64_t, std::span<Interpreter>)>& work,
                     const std::function<void(int64_t)>& progress = {});

int64_t total_macs(const Graph& graph);

// The graph with each state's current value as one more input, so that steps stand alone.
Graph without_state(Graph graph);

// Evenly spaced samples as inputs for without_state(graph): as many as can be run layer by layer,
// all at once, in a fixed amount of time and memory.
std::vector<Sample> hold_samples(const Graph& graph, const FloatSamples& samples);

}  // namespace thimble
