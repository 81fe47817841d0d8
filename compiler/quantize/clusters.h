#pragma once

// Operators that never rescale tie their tensors into clusters, each with one set of parameters.

#include <vector>

#include "compiler/quantize/histogram.h"
#include "compiler/quantize/precision.h"

namespace thimble {

struct Encodings {
  std::vector<TensorType> types;  // by tensor; constants keep the type that they had
  // For a 16-bit tensor, what a layer with 8 bits reads instead.
  std::vector<Quantization> narrowed;
  std::vector<Interval> visible;  // see visible_intervals()
};

// An edge is left out of its cluster, and so requantized, where the two ends differ in width or in
// given parameters, where parameters given to one end would clip what a reader of the other needs,
// or where sharing would cost other readers of a narrow tensor over a bit.
// `seen` is empty if there was no calibration; a cluster that needs it is then refused.
Encodings choose_encodings(const Prepared& model, const Wishes& wishes, const Widths& widths,
                           const std::vector<Histogram>& seen, RangeMethod method);

}  // namespace thimble
