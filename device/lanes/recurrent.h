#pragma once

// The Projections and Cells of scalar/recurrent.h that are routines written for the layer.

#include "../scalar/recurrent.h"
#include "row_sums.h"

namespace thimble {
namespace lanes {

// For a Cell that scales the sums itself.
template <bool kBytes>
struct PlainSums {
  static constexpr bool kTakesBytes = kBytes;

  const int8_t* weights;
  RowSums* sum_rows;

  void operator()(const void* vector, const int32_t* /*addend*/, int32_t* output) const {
    sum_rows(weights, vector, output);
  }
};

// output = addend + sums * multipliers / 2^32, after the layer's shift. For a vector of bytes, what
// makes up for its zero point follows the multipliers.
using RescaleSums = void(const int32_t* sums, const int32_t* multipliers, const int32_t* addend,
                         int32_t* output);

template <bool kBytes>
struct Projection {
  static constexpr bool kTakesBytes = kBytes;

  PlainSums<kBytes> sums;
  const int32_t* multipliers;
  RescaleSums* rescale;

  void operator()(const void* vector, const int32_t* addend, int32_t* output) const {
    sums(vector, addend, output);
    rescale(output, multipliers, addend, output);
  }
};

using ConvertState = void(const void* from, void* to);

struct RoutineConversion {
  ConvertState* convert;

  void load_all(const void* codes, void* values, int32_t) const { convert(codes, values); }
  void store_all(const void* values, void* codes, int32_t) const { convert(values, codes); }
};

// The sums come a unit at a time, or with Helium four, and so do their biases and multipliers.
using Cell = void(const int32_t* from_x, const int32_t* from_h, const int32_t* constants,
                  int16_t* h, void* y, int32_t* c, const int32_t* table);

struct RoutineCell {
  const int32_t* table;
  const int32_t* constants;
  Cell* update;

  void operator()(const scalar::recurrent::Vectors& v, int32_t, int32_t, void* y) const {
    update(v.from_x, v.from_h, constants, v.h, y, v.c, table);
  }
};

}  // namespace lanes
}  // namespace thimble
