#pragma once

#include <map>
#include <string>

#include "compiler/ops/support/builder.h"
#include "compiler/passes/support/walk.h"

namespace thimble {

// A tensor that need not exist in memory: the elements that a walk meets in `base`.
struct AxisView {
  TensorId base = 0;
  Walk walk;
  Shape shape;
};

// Rearranges views for free, and makes a copy only when one has to be a tensor.
class Views {
 public:
  explicit Views(Builder& builder) : b_(builder) {}

  AxisView whole(TensorId id) const;
  // The steps `next` of a view, under `shape`.
  AxisView follow(const AxisView& view, const Walk& next, Shape shape);
  AxisView transposed(const AxisView& view, const Permutation& permutation);

  // Whether tensor() would copy nothing at run time; and so for the view's transpose.
  bool is_free(const AxisView& view) const;
  bool is_free(const AxisView& view, const Permutation& permutation) const;
  TensorId tensor(const AxisView& view);

  // The same elements, over a base that holds each of them once.
  AxisView dense(const AxisView& view);

 private:
  bool is_in_order(const AxisView& view) const;
  TensorId copy(const AxisView& view);
  TensorId reshape(TensorId id, const Shape& shape);

  Builder& b_;
  std::map<std::pair<TensorId, Walk>, TensorId> copies_;
  std::map<std::pair<TensorId, Shape>, TensorId> reshapes_;
};

// The elements that a walk of at most kMaxRank loops meets in `base`, under `shape`.
TensorId copy_along(Builder& b, TensorId base, const Walk& walk, Shape shape);

// A constant without the axes along which it only repeats itself; any other tensor as it is.
TensorId without_repeats(Builder& b, TensorId id);

}  // namespace thimble
