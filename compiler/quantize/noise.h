#pragma once

#include "compiler/ir/array.h"
#include "compiler/quantize/options.h"

namespace thimble {

// Sums of squares, for a signal-to-noise ratio.
struct Noise {
  double signal = 0;
  double noise = 0;

  // Either array may hold codes. Both are first clamped to `visible`, and elements that should be
  // infinite or NaN are left out.
  static Noise between(const Array& expected, const Array& actual,
                       Interval visible = Interval::everything());

  Noise& operator+=(const Noise& other);
  // Infinite if there is no noise.
  double decibels() const;
};

}  // namespace thimble
