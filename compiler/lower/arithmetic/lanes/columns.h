#pragma once

#include "compiler/lower/arithmetic/lanes/loop.h"

namespace thimble::lanes {

// The sum or extreme of each channel over some pixels, as lanes::Columns. A few channels' totals
// stay in registers while the pixels go past.
struct Columns {
  Total total = Total::Sum;
  DType input = DType::Int8;
  DType totals = DType::Int8;
  int64_t channels = 1;
  int64_t pixel_stride = 1;  // in elements

  // With the narrowest totals that hold `count` pixels in all.
  Columns(Total kind, DType dtype, int64_t count, int64_t width, int64_t stride);

  // Armv6-M has only sums of Int8 in Int16, over a multiple of 4 channels.
  bool suits(InstructionSet set) const;
  // Its count is of pixels.
  Loop write(InstructionSet set) const;
};

}  // namespace thimble::lanes
