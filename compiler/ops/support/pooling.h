#pragma once

// The reference that plain and adaptive pooling share.

#include <optional>
#include <vector>

#include "compiler/ops/pool2d.h"

namespace thimble::pooling {

// What one output position covers along an axis.
struct Bin {
  int64_t first = 0;  // the taps that lie inside the input: first, first + step, ...
  int64_t step = 1;
  int64_t taps = 0;
  int64_t counted = 0;  // those and the padding that an average counts
};

struct Problem {
  Pool2d::Kind kind = Pool2d::Kind::Max;
  std::vector<Bin> down;
  std::vector<Bin> across;
  std::optional<int64_t> divisor;
  Clamp clamp;
};

// Refuses what is not a real [N, H, W, C] with some height and width.
void check_image(const TensorType& input);

void pool(const Problem& problem, const Array& input, Array& output);

}  // namespace thimble::pooling
