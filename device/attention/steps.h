#pragma once

// Attention in integers: weigh the keys, divide once, and blend the values.

#include "../scalar/fixed_point.h"
#include "attention.h"
#include "dots.h"

namespace thimble {
namespace attention {

// The total's top 16 bits divide the mantissa, and the sums are shifted to match.
template <typename T>
inline void normalize(Line& line, int32_t mantissa, int32_t value_zero_point) {
  const auto total = static_cast<uint32_t>(line.total);
  const int32_t zeros = scalar::leading_zeros(total);
  line.factor =
      static_cast<int32_t>(static_cast<uint32_t>(mantissa) / (total << zeros >> 16) << 15);
  line.unit = sizeof(T) == 2 ? 17 - zeros : 1 << (zeros - 9);
  line.bias =
      static_cast<int32_t>((total << zeros >> 9) * static_cast<uint32_t>(-value_zero_point));
}

// Of a sum of weighted values. The factor has 16 bits, so two short products make the long one.
template <typename T>
inline T output_of(const Line& line, int32_t sum, int32_t offset, int32_t shift) {
  const int32_t factor = line.factor >> 15;
  const uint32_t centred = static_cast<uint32_t>(sum) * static_cast<uint32_t>(line.unit) +
                           static_cast<uint32_t>(line.bias);
  const int32_t normalized = sizeof(T) == 1 ? static_cast<int32_t>(centred) : sum;
  const uint32_t low = static_cast<uint32_t>(normalized) & 0xFFFF;
  const int32_t halves = (normalized >> 16) * factor +
                         static_cast<int32_t>((low * static_cast<uint32_t>(factor)) >> 16);
  return saturate<T>((((halves + 1) >> 1) + offset) >> shift);
}

template <typename T, typename Halves>
struct IntegerSteps {
  static constexpr bool kWide = sizeof(T) == 2;

  Factors factors;
  int32_t mantissa;
  int32_t value_zero_point;  // among the codes as the blend reads them
  Halves halves;

  void begin(Work& work) const { work.factors = &factors; }

  template <int kLines, typename Keys>
  void run(Work& work, bool blank_is_uniform) const {
    halves.template weigh<Keys>(work);
    for (int i = 0; i < kLines; ++i) {
      Line& line = work.lines[i];
      // Masked throughout, its scores were all alike, and so were any that padded them.
      const bool is_blank = Keys::kIsMask && line.count == 0;
      if (is_blank) line.total = work.count * (kWide ? INT16_MAX : UINT8_MAX);
      normalize<T>(line, mantissa, value_zero_point);
      if (is_blank && !blank_is_uniform) line.factor = 0;
    }
    halves.blend(work);
  }
};

// Each half is a routine written for the layer.
struct Routines {
  Step* weigh_keys;
  Step* blend_values;

  template <typename Keys>
  void weigh(Work& work) const {
    weigh_keys(&work);
  }
  void blend(Work& work) const { blend_values(&work); }
};

// One line, in C++ around two kinds of dot product. Scratch holds the sums, then the scores, over
// which the weights are written.
template <typename T, typename Weight, typename Scores, typename Sums>
struct Loops {
  int32_t width;
  Scores scores;
  Sums sums;

  static uint32_t power(const Factors& factors, int32_t distance) {
    const uint32_t scaled =
        static_cast<uint32_t>(min(distance, factors.limit)) * static_cast<uint32_t>(factors.slope);
    if (sizeof(T) == 1)
      return static_cast<const uint8_t*>(factors.powers)[(scaled + (1 << 22)) >> 23];
    const auto* const powers = static_cast<const uint16_t*>(factors.powers);
    const uint32_t index = (scaled + (1 << 14)) >> 15;
    return (uint32_t{powers[index & 255]} * powers[256 + (index >> 8)] + (1 << 16)) >> 17;
  }

  template <typename Keys>
  void weigh(Work& work) const {
    using Overlaid [[gnu::may_alias]] = Weight;
    constexpr int32_t kMasked = -(1 << 30);
    const Factors factors = *work.factors;
    const Line& line = work.lines[0];
    const int32_t count = work.count;
    int32_t* const score = static_cast<int32_t*>(work.scratch) + width;
    scores(line.query, work.keys, score, count, factors.score_shift);
    if (Keys::kHasHoles || line.count == 0) {
      for (int32_t j = 0; j < count; ++j) {
        if (line.count == 0 || line.mask[j] == 0) score[j] = kMasked;
      }
    }
    int32_t greatest = kMasked;
    for (int32_t j = 0; j < count; ++j) greatest = max(greatest, score[j]);
    uint32_t total = 0;
    for (int32_t j = 0; j < count; ++j) {
      const uint32_t weight = power(factors, greatest - score[j]);
      reinterpret_cast<Overlaid*>(score)[j] = static_cast<Weight>(weight);
      total += weight;
    }
    work.lines[0].total = static_cast<int32_t>(total);
  }

  void blend(Work& work) const {
    const Line line = work.lines[0];
    const Factors factors = *work.factors;
    auto* const sum = static_cast<int32_t*>(work.scratch);
    sums(sum + width, work.values, sum, work.count, sizeof(T) == 1 ? 0 : line.unit);
    for (int32_t i = 0, count = width; i < count; ++i)
      static_cast<T*>(line.output)[i] = output_of<T>(line, sum[i], factors.offset, factors.shift);
    // The next line's scores overwrite these weights, which are of another type.
    __asm__ volatile("" ::: "memory");
  }
};

}  // namespace attention
}  // namespace thimble
