#pragma once

// An int8 channel's rescale by the reference's steps, most of them on eight lanes instead of four.
//
// The part of the shift that all channels share comes free with the narrowing to 16 bits. One
// `vqrdmlash` by a power of two then does each channel's rest, rounds, and adds the zero point.

#include <optional>
#include <vector>

#include "compiler/lower/matrix/thumb/filters.h"

namespace thimble::helium {

struct Halves {
  struct Channel {
    int32_t bias;
    int32_t mantissa;
    int16_t factor;
  };

  // Nothing for factors of a half or more, or too far apart. A constant channel's sum must be 0.
  static std::optional<Halves> fit(const thumb::Filters& filters);

  int shift = 16;
  std::vector<Channel> channels;
};

}  // namespace thimble::helium
