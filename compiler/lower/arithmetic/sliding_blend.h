#pragma once

// Bilinear resizing of int8 by weights of a few bits, as when an image is doubled. All sums then
// fit in 16 bits, and a pixel is blended with the row below once for all the outputs that it
// serves.

#include "compiler/lower/kernel.h"

namespace thimble::arithmetic {

struct ResizeAxis {
  std::vector<int32_t> sources;
  std::vector<int16_t> weights;  // of the pixel after the source
  std::vector<float> float_weights;

  ResizeAxis(const Layer& layer, int axis);
};

// A lanes::ResizeRow that needs no columns, if the weights have few bits and repeat along a row.
// Each source must have a next pixel.
std::optional<Routine> sliding_blend(const Layer& layer, InstructionSet set, const ResizeAxis& y,
                                     const ResizeAxis& x);

}  // namespace thimble::arithmetic
