#pragma once

#include "../scalar/quantized_lstm.h"
#include "../scalar/svdf.h"
#include "row_sums.h"

namespace thimble {
namespace lanes {

using RescaleRows = void(int32_t* sums, const int32_t* bias);

// As scalar::RescaledRows. The vector may be widened into scratch, whose padding meets zero
// weights.
template <bool kWidens>
struct RescaledRows {
  int32_t quarter;
  int32_t depth;
  const int32_t* bias;
  const int8_t* weights;
  RowSums* sum_rows;
  RescaleRows* rescale;

  void operator()(const int8_t* vector, int32_t* results, void* scratch) const {
    for (int32_t i = 0; kWidens && i < depth; ++i) static_cast<int16_t*>(scratch)[i] = vector[i];
    sum_rows(weights, kWidens ? scratch : static_cast<const void*>(vector), results);
    rescale(results, bias);
  }
};

}  // namespace lanes
}  // namespace thimble
