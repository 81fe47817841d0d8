#pragma once

// One-dimensional layers arrive as one column, and these kernels work along rows.

#include <utility>

#include "compiler/lower/matrix/convolution.h"

namespace thimble::thumb {

inline bool is_column(const ConvShape& conv) {
  return conv.input_width == 1 && conv.output_width == 1 && conv.window.x.size == 1 &&
         !conv.window.x.padded();
}

// Such a layer as one row, which is the same in memory.
inline Convolution as_row(Convolution conv) {
  conv.window = {WindowAxis{}, conv.window.y};
  std::swap(conv.input_height, conv.input_width);
  std::swap(conv.output_height, conv.output_width);
  return conv;
}

}  // namespace thimble::thumb
