#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/data/dataset.h"
#include "compiler/ir/graph.h"
#include "compiler/ir/observer.h"

namespace thimble {

struct QuantizeOptions {
  bool allow_float = false;
  std::vector<std::string> float_layers;  // by name; they need allow_float
};

// Estimated cycles of a quantized graph, for choosing which layers to widen.
using CostFunction = std::function<double(const Graph&)>;

struct Quantized {
  Graph graph;
};

// Gives every real tensor an integer type, keeping what the source model has already fixed. Tensor
// ids are kept, so the result can be compared with `graph` layer by layer. `calibration` may be
// null if nothing needs it.
Quantized quantize_graph(const Graph& graph, const Dataset* calibration,
                         const QuantizeOptions& options, const CostFunction& cost,
                         const Observer& observer);

}  // namespace thimble
