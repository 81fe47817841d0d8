#pragma once

// What the operators that only move elements share. Their references treat elements as bytes, so
// one routine serves floats, codes, indices and masks.

#include <span>
#include <vector>

#include "compiler/ir/op.h"

namespace thimble::movement {

// The type of a tensor of `shape` whose elements come from `sources`. They must be all real or all
// of one other dtype. It is float if one of them is, or has a scale for each channel.
TensorType result_type(Types sources, Shape shape);

// Writes element from[i] of `source` to element to[i] of `target`. Their codes must mean the same.
void copy(const Array& source, std::span<const int64_t> from, Array& target,
          std::span<const int64_t> to);
// Likewise, to or from every element in order.
void read(const Array& source, std::span<const int64_t> from, Array& target);
void write(const Array& source, Array& target, std::span<const int64_t> to);

// The offset in a tensor of shape `from` of each element of its broadcast to `to`.
std::vector<int64_t> broadcast_offsets(const Shape& from, const Shape& to);

// The lowest and highest element offsets of a strided view that is not empty.
struct Reach {
  int64_t lowest = 0;
  int64_t highest = 0;
};
Reach reach(std::span<const int64_t> shape, std::span<const int64_t> strides, int64_t start);

// Refuses a view that leaves a tensor of shape `whole`.
void check_view(const Shape& whole, const Shape& shape, std::span<const int64_t> strides,
                int64_t start);

// A tensor seen as [outer, extent, inner] around one axis.
struct AxisSplit {
  int64_t outer = 1;
  int64_t extent = 1;
  int64_t inner = 1;
};
AxisSplit split_at(const Shape& shape, int axis);

// Refuses a tensor that does not hold Int32 indices.
void check_indices(const TensorType& type);
// Resolves a negative index if `wrap_negative`; one out of range is the user's error.
int64_t resolve_index(int64_t index, int64_t extent, bool wrap_negative);

}  // namespace thimble::movement
