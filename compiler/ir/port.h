#pragma once

#include <string>
#include <vector>

#include "compiler/ir/array.h"

namespace thimble {

// How a model's input or output looks to its user, apart from the tensor that holds it.
struct PortInfo {
  std::string name;
  // Axis i of the buffer is axis order[i] of the source model's tensor: {0, 2, 3, 1} for the NHWC
  // buffer of an NCHW tensor. Empty when the two agree.
  Permutation order;
  // The source model has uint8 here, which is the buffer's int8 plus 128.
  bool source_unsigned = false;
};

// An input or output buffer: all that is needed to fill or read it.
struct Buffer : PortInfo {
  TensorType type;

  Shape source_shape() const;
  // Reorders an array of the source shape, and quantizes it if it is float and the buffer is not.
  Array from_source(const Array& array) const;
  // Reorders only.
  Array to_source(const Array& array) const;
};

// One array for each input, or for each output, of a model.
using Sample = std::vector<Array>;

}  // namespace thimble
