#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compiler/data/dataset.h"
#include "compiler/ir/graph.h"
#include "compiler/ir/observer.h"
#include "compiler/quantize/noise.h"
#include "compiler/quantize/options.h"

namespace thimble {

// Estimated cycles of a quantized graph, for choosing which layers to widen.
using CostFunction = std::function<double(const Graph&)>;

// What --min-sqnr did. Ratios are in dB, of the worst output, on calibration samples.
struct Widening {
  double sqnr_before = 0;
  double sqnr = 0;
  std::vector<std::string> layers;  // those that it made 16-bit
  Graph before;                     // quantized without them, to tell what they cost
};

// Values that no reader tells apart, such as those that a following ReLU drops, count as equal.
struct LayerError {
  std::string name;
  std::string op;  // "input" for an input of the model
  TensorId tensor = 0;
  DType dtype = DType::Int8;
  Noise own;          // against the float layer, given the same inputs
  Noise accumulated;  // against the float model
  int64_t values = 0;
  int64_t clipped = 0;  // float values beyond the codes
};

struct Quantized {
  Graph graph;
  // The float model that `graph` approximates tensor by tensor. Its outputs are the source's, but
  // channels in between may be rescaled.
  Graph reference;
  std::vector<Interval> visible;  // by tensor of `reference`: see visible_intervals()
  std::optional<Widening> widening;
  std::vector<LayerError> errors;  // on the first few calibration samples, if there are any
};

// Gives every real tensor an integer type, keeping what the source model has already fixed. Tensor
// ids are kept, so the result can be compared with `graph` layer by layer. `calibration` may be
// null if nothing needs it.
Quantized quantize_graph(const Graph& graph, const Dataset* calibration,
                         const QuantizeOptions& options, const CostFunction& cost,
                         const Observer& observer);

}  // namespace thimble
