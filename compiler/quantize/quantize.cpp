#include "compiler/quantize/quantize.h"

#include <algorithm>

#include "compiler/ops/support/evaluate.h"
#include "compiler/quantize/calibrate.h"
#include "compiler/quantize/rewrite.h"

namespace thimble {

Quantized quantize_graph(const Graph& graph, const Dataset* calibration,
                         const QuantizeOptions& options, const CostFunction& /*cost*/,
                         const Observer& observer) {
  const Prepared model = prepare(graph, observer);
  const Wishes wishes = match_settings(model.graph, options);
  Quantized result{.reference = dequantized(graph)};
  std::vector<Histogram> seen;
  if (calibration) {
    seen =
        calibrate(result.reference, FloatSamples(graph, *calibration), options.threads, observer);
    seen.resize(model.graph.tensors.size());
  }
  const Widths widths = assign_widths(model, wishes);
  result.graph = rewrite_in_integers(model, widths,
                                     choose_encodings(model, wishes, widths, seen, options.ranges));
  return result;
}

}  // namespace thimble
