#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "compiler/quantize/options.h"

namespace thimble {

// The finite values that a tensor took. Bins are spaced as floats are, 64 to an octave, so they
// need no range in advance, and the result does not depend on the order in which values come.
class Histogram {
 public:
  struct Bin {
    Interval values;
    double count = 0;
  };

  void add(std::span<const float> values);
  void merge(const Histogram& other);

  const Interval& extent() const { return extent_; }
  // Those that are not empty.
  std::vector<Bin> bins() const;
  // Every value, in order, unless there are more than 8 bits can tell apart.
  const std::optional<std::vector<float>>& levels() const { return levels_; }

 private:
  void add_levels(std::span<const float> values);

  Interval extent_;
  std::vector<std::vector<int64_t>> octaves_;  // by sign and exponent; empty until used
  std::optional<std::vector<float>> levels_ = std::vector<float>();
};

}  // namespace thimble
