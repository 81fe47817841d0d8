#include "compiler/quantize/noise.h"

#include <cmath>
#include <limits>

namespace thimble {

Noise Noise::between(const Array& expected, const Array& actual, Interval visible) {
  const Array expected_reals = to_float(expected);
  const Array actual_reals = to_float(actual);
  const std::span<const float> wanted = expected_reals.values<float>();
  const std::span<const float> got = actual_reals.values<float>();
  THIMBLE_ASSERT(wanted.size() == got.size());
  Noise result;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double value = visible.clamp(wanted[i]);
    if (!std::isfinite(value)) continue;
    const double error = visible.clamp(got[i]) - value;
    result.signal += value * value;
    result.noise += error * error;
  }
  return result;
}

Noise& Noise::operator+=(const Noise& other) {
  signal += other.signal;
  noise += other.noise;
  return *this;
}

double Noise::decibels() const {
  return noise == 0 ? std::numeric_limits<double>::infinity() : 10 * std::log10(signal / noise);
}

}  // namespace thimble
