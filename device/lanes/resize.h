#pragma once

// Nearest and bilinear resizing, a row at a time.

#include "../scalar/move.h"

namespace thimble {
namespace lanes {

// `columns` has the element at which each pixel's source starts, and then, to interpolate, the
// share of the pixel after that. `y_weight` is the share of the next row.
using ResizeRow = void(const void* row, void* output, const int32_t* columns, int32_t y_weight,
                       int32_t pixels);

struct Resize {
  int32_t input_row_size;
  int32_t output_row_size;
  int32_t width;
  const int32_t* rows;  // the source of each, times 2048, plus its y_weight
  const int32_t* columns;
  ResizeRow* loop;
  scalar::Transfer copy;  // of an output row, if equal rows are copied
};

template <bool kCopiesEqualRows, typename T>
inline void resize(const Resize& p, const T* input, T* output, Rows rows) {
  for (int32_t y = rows.begin; y < rows.end; ++y, output += p.output_row_size) {
    const int32_t source = p.rows[y];
    if (kCopiesEqualRows && y != rows.begin && source == p.rows[y - 1]) {
      p.copy.lines(output - p.output_row_size, output, p.copy.count);
    } else {
      p.loop(input + (source >> 11) * p.input_row_size, output, p.columns, source & 2047, p.width);
    }
  }
}

}  // namespace lanes
}  // namespace thimble
