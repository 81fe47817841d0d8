#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/ir/observer.h"
#include "compiler/quantize/histogram.h"
#include "compiler/quantize/samples.h"

namespace thimble {

// Runs every sample through a float graph, and gives a histogram for each tensor. Warns of data
// that cannot stand for what the model will meet.
std::vector<Histogram> calibrate(const Graph& graph, const FloatSamples& samples, int threads,
                                 const Observer& observer);

}  // namespace thimble
