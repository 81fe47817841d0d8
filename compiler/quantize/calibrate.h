#pragma once

#include <cstdint>
#include <vector>

#include "compiler/data/dataset.h"
#include "compiler/ir/graph.h"
#include "compiler/ir/observer.h"
#include "compiler/quantize/histogram.h"

namespace thimble {

// Reads the samples of a dataset as the inputs of a graph's float form.
class FloatSamples {
 public:
  FloatSamples(const Graph& source, const Dataset& data);

  int64_t size() const { return data_.size(); }
  // Refuses NaN and infinity.
  Sample at(int64_t index) const;

 private:
  const Dataset& data_;
  std::vector<Buffer> buffers_;
};

// Runs every sample through a float graph, and gives a histogram for each tensor. Warns of data
// that cannot stand for what the model will meet.
std::vector<Histogram> calibrate(const Graph& graph, const FloatSamples& samples, int threads,
                                 const Observer& observer);

}  // namespace thimble
