#pragma once

// --min-sqnr: the search for the cheapest layers to give 16 bits.

#include <functional>
#include <vector>

#include "compiler/quantize/prepare.h"
#include "compiler/quantize/quantize.h"
#include "compiler/quantize/samples.h"
#include "compiler/quantize/settings.h"

namespace thimble {

struct WideningProblem {
  const Prepared& model;
  const Wishes& wishes;
  const Graph& reference;
  const std::vector<Sample>& samples;  // to judge by; consecutive steps if the model has state
  std::function<Quantized(const Wishes&)> quantize;
  CostFunction cost;
  double goal = 0;  // in dB
  int threads = 0;
};

// Measures how much noise the rounding of each tensor alone leaves at the outputs, and from that
// orders the layers by noise removed for a cycle spent. Whole quantized models then decide how far
// along that order to go, and which layers can go back to 8 bits after all. A goal out of reach
// gives the cheapest plan as good as the best, and a warning.
Quantized widen(const WideningProblem& problem, const Observer& observer);

}  // namespace thimble
