#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/quantize/noise.h"
#include "compiler/quantize/quantize.h"
#include "compiler/quantize/samples.h"

namespace thimble {

// Runs `count` samples of float inputs through both forms of the model. Layers that only move
// values add no error, and are left out.
std::vector<LayerError> diagnose(const Quantized& model,
                                 const std::function<Sample(int64_t)>& sample, int64_t count,
                                 int threads, const Observer& observer);

// A detector that is calibrated on normal data alone could never raise its alarm.
void warn_of_unreachable_thresholds(const Graph& quantized, const Observer& observer);

// How many of a float tensor's values lie in `visible` but more than a step beyond its codes.
int64_t count_clipped(const Array& values, const TensorType& type,
                      Interval visible = Interval::everything());

}  // namespace thimble
