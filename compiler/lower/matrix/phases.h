#pragma once

// The outputs of a transposed convolution whose row and column leave the same remainders by the
// strides all meet the same taps. So they are those of an ordinary convolution, a phase, which
// multiplies no inserted zero.

#include "compiler/lower/matrix/convolution.h"

namespace thimble {

// Each has code of its own.
inline constexpr int64_t kMostPhases = 256;
inline Refusal too_many_phases() {
  return {fmt::format("needs strides whose product is at most {}", kMostPhases)};
}

// The phase of these remainders. Its padding may be negative, and it may have no outputs.
struct PhaseShape : ConvShape {
  PhaseShape(const ConvShape& transposed, int64_t row, int64_t column);

  // For each tap of its window, that of the transposed one. Outputs that meet none have one kNoTap.
  static constexpr int64_t kNoTap = -1;
  std::vector<int64_t> taps;
};

Convolution phase_of(const Convolution& transposed, int64_t row, int64_t column);

}  // namespace thimble
