#pragma once

// Fits device/armv6m/strips.h to a layer, around an instruction set's own tile and routines.

#include <functional>
#include <optional>
#include <string>

#include "compiler/lower/matrix/thumb/staging.h"
#include "compiler/lower/matrix/thumb/window_rows.h"
#include "compiler/machine/code.h"

namespace thimble::thumb {

// Those of an armv6m::Multiply that are on the stack.
inline const machine::Mem kChannelsArgument = machine::Code::argument(4),
                          kRowsArgument = machine::Code::argument(5),
                          kLookupArgument = machine::Code::argument(6);

struct StripShape {
  int64_t line = 1;         // the most pixels that can share a strip
  int64_t row_pixels = 1;   // a call brings whole rows, though it may be only one
  int64_t rows = 1;         // in the layer, counted once for each group of channels
  int64_t output_step = 0;  // elements from one output pixel to the next
  bool pointwise = false;   // the device gathers straight from the input, without fill_tile()
  bool unpacks = false;     // the weights are staged, in the form that multiplies fastest
  const WindowRows* window_rows = nullptr;  // if those in the padding are left out

  // How many groups of pixels the layer has at most, and how many pixels may make none.
  int64_t groups_of(int64_t pixels) const {
    return line < pixels ? 0 : ceil_div(rows * row_pixels, pixels);
  }
  int64_t left_over(int64_t pixels) const { return rows * (row_pixels % pixels); }
};

struct StripCode {
  Fields tile;
  Routine gather;
  // It takes pixels in groups, and those left over one by one.
  Routine multiply;
  BlockedWeights weights;
  int64_t group_pixels = 1;
  int64_t most_pixels = INT32_MAX;  // in a strip
  int64_t fixed_scratch = 0;
  int64_t group_scratch = 0;
  int64_t least_scratch = 0;  // of any strip
  double group_cycles = 0;    // what `multiply` spends on a group of pixels, besides its channels
  // Of fill_tile() for a strip of so many pixels, on average.
  std::function<double(int64_t pixels)> fill_cycles;
};

struct StripFamily {
  std::string header;
  std::string tile_type;  // empty if it takes only pointwise layers
  std::optional<StripCode> (*write)(const Target&, const Convolution&, StripShape);
  Refusal failure;  // of `write`
  bool can_unpack = false;
};

Lowering lower_conv(const Layer& layer, const StripFamily& family);
Lowering lower_transposed_conv(const Layer& layer, const StripFamily& family);

}  // namespace thimble::thumb
