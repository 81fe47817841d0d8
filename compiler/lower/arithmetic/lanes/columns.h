#pragma once

#include "compiler/lower/arithmetic/lanes/loop.h"

namespace thimble::lanes {

// The sum or extreme of each channel over some pixels, as lanes::Columns. A few channels' totals
// stay in registers while the pixels go past.
struct Columns {
  Total total;
  DType input, totals;
  int64_t channels;
  int64_t pixel_stride;  // in elements

  // With the narrowest totals that hold `count` pixels in all.
  Columns(Total kind, DType dtype, int64_t count, int64_t width, int64_t stride)
      : total(kind), input(dtype), totals(dtype), channels(width), pixel_stride(stride) {
    if (kind == Total::Sum && dtype != DType::Float32)
      totals = dtype == DType::Int8 && count <= 256 ? DType::Int16 : DType::Int32;
  }

  // Its count is of pixels.
  Routine write(const Target& target, InstructionSet set) const;
};

}  // namespace thimble::lanes
