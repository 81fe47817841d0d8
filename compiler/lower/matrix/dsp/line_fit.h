#pragma once

// A channel's rescale as one multiply-accumulate and a shift that it does not choose.
//
// Where no negative value survives the clamp, the output is a staircase in the sum, with at most
// 255 steps. Any line that passes each step between the same two integers gives the same bytes, and
// there is room among those for a multiplier with a few bits less.

#include <optional>
#include <vector>

#include "compiler/lower/matrix/thumb/filters.h"

namespace thimble::dsp {

// With x = sum * 2^scale + offset, the code less `origin` is
// ((x * multiplier >> 32) + addend) >> shift, before the clamp.
struct FittedLine {
  int32_t multiplier = 0;
  int32_t offset = 0;
  int32_t addend = 0;
};

struct LineFormat {
  int scale = 0;
  int shift = 0;
  int32_t origin = 0;
  int field_bits = 0;  // if x must be an unsigned number of so many
};

// The least sum that gives each code above the lowest.
std::vector<__int128> step_sums(const thumb::Filters& layer, const Multiplier& factor);

// Exact for every sum that the filter can reach, or nothing.
std::optional<FittedLine> fit_line(const thumb::Filters& layer, const thumb::Filter& filter,
                                   LineFormat format);

}  // namespace thimble::dsp
