#pragma once

#include <variant>

#include "compiler/lower/kernel.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/support/clamp.h"

namespace thimble::arithmetic {

// A Reduce, or a pool whose window is its whole image, as kernels see it.
struct Reduction {
  Reduce::Kind kind = Reduce::Kind::Sum;  // never Mean
  // Of one row, unless `rows` is Whole. When calls accumulate, `outer` is the number of rows.
  movement::AxisSplit split;
  int64_t count = 1;  // the elements behind each output
  RowMode rows = RowMode::Whole;
  bool per_image = false;

  // For quantized tensors. A Sum gives (start + sum) * factor, or / divisor if that is not 0.
  int64_t start = 0;
  Multiplier factor;
  int64_t divisor = 0;
  int32_t zero_point = 0;
  CodeRange clamp;

  // Without its function and parameters. Totals, if calls accumulate, are of this type.
  Kernel kernel(DType totals) const;
  Fields shape_fields() const;
};

std::variant<Reduction, Refusal> as_reduction(const Layer& layer);

// The largest magnitude of a sum of `count` codes, centred or not.
int64_t largest_sum(const TensorType& input, int64_t count);

// Whether one multiplication averages `count` codes exactly.
inline bool averages_by_product(const TensorType& input, int64_t count) {
  return largest_sum(input, count) < (int64_t{1} << 30) / count;
}
// A hair above 1 / count, so that ties go away from zero.
inline Multiplier averaging_factor(int64_t count) {
  return {static_cast<int32_t>(std::min<int64_t>((int64_t{1} << 31) / count + 1, INT32_MAX)), 0};
}

}  // namespace thimble::arithmetic
