#include "compiler/lower/arithmetic/broadcast.h"

namespace thimble::arithmetic {

Broadcast::Broadcast(const Shape& a, const Shape& b, bool by_lines) {
  const Shape shape = broadcast_shapes(a, b);
  const std::vector<int64_t> a_strides = broadcast_strides(a, shape);
  const std::vector<int64_t> b_strides = broadcast_strides(b, shape);
  for (int i = 0; i < std::ssize(shape) - (by_lines ? 1 : 0); ++i) {
    if (shape[i] == 1) continue;
    // The kernel multiplies this extent by the rows of each call.
    const bool counts_rows = shape.size() > 1 && i == row_axis(shape);
    const Axis axis{counts_rows ? 1 : shape[i], {a_strides[i], b_strides[i]}};
    if (!axes_.empty() &&
        axes_.back().strides == std::array{a_strides[i] * shape[i], b_strides[i] * shape[i]}) {
      axes_.back() = {axes_.back().extent * axis.extent, axis.strides};
    } else {
      axes_.push_back(axis);
    }
  }
  if (axes_.empty()) axes_.push_back({1, {1, 1}});
}

Fields Broadcast::walk(int depth) const {
  std::vector<int32_t> outer;
  int64_t block = 1;
  for (int i = 0; i < rank(); ++i) {
    const Axis& axis = axes_[i];
    if (i >= rank() - depth) {
      block *= axis.extent;
      continue;
    }
    for (const int64_t field : {axis.extent, axis.strides[0], axis.strides[1]}) {
      outer.push_back(static_cast<int32_t>(field));
    }
  }
  return {{"count", inner(depth - 1).extent},
          {"block", block},
          {"rank", rank() - depth},
          {"axes", table(outer)}};
}

}  // namespace thimble::arithmetic
