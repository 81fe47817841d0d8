#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "compiler/quantize/options.h"

namespace thimble {

// The largest values of the samples' peaks, from which to tell how far new samples may go.
class Peaks {
 public:
  void add(float peak);

  int64_t samples() const { return samples_; }
  float highest() const { return top_.front(); }
  // The scale of an exponential tail through the highest peaks: one sample in samples() will exceed
  // highest(), and by this much on average.
  float tail() const;

 private:
  std::array<float, 9> top_{};  // descending; zero is in every range
  int64_t samples_ = 0;
};

// The finite values that a tensor took. Bins are spaced as floats are, 64 to an octave, so they
// need no range in advance, and the result does not depend on the order in which values come.
class Histogram {
 public:
  struct Bin {
    Interval values;
    double count = 0;
  };

  // The values of one sample.
  void add(std::span<const float> values);

  const Interval& extent() const { return extent_; }
  const Peaks& highs() const { return highs_; }
  const Peaks& lows() const { return lows_; }  // negated
  // Those that are not empty.
  std::vector<Bin> bins() const;
  // Every value, in order, unless there are more than 8 bits can tell apart.
  const std::optional<std::vector<float>>& levels() const { return levels_; }

 private:
  void add_levels(std::span<const float> values);

  Interval extent_;
  Peaks highs_;
  Peaks lows_;
  std::vector<std::vector<int64_t>> octaves_;  // by sign and exponent; empty until used
  std::optional<std::vector<float>> levels_ = std::vector<float>();
};

}  // namespace thimble
