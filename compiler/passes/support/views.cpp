#include "compiler/passes/support/views.h"

#include <algorithm>

#include "compiler/ops/compose/compose.h"
#include "compiler/ops/strided_copy.h"

namespace thimble {
namespace {

// Keeps the axes of the view's shape apart where it can, and with them its rows.
StridedCopy as_strided_copy(const AxisView& view) {
  StridedCopy op;
  op.start = view.walk.start;
  const auto fill = [&](const std::vector<Walk::Loops>& axes) {
    op.shape.clear();
    op.strides.clear();
    for (const Walk::Loops& loops : axes) {
      for (const Walk::Loop& loop : loops.empty() ? Walk::Loops(1) : loops) {
        op.shape.push_back(loop.count);
        op.strides.push_back(loop.stride);
      }
    }
  };
  const auto axes = view.walk.by_axis(view.shape);
  if (axes) fill(*axes);
  if (!axes || op.shape.size() > kMaxRank) fill({view.walk.loops});
  return op;
}

}  // namespace

AxisView Views::whole(TensorId id) const {
  const Shape shape = b_.shape(id);
  return {id, Walk::in_order(element_count(shape)), shape};
}

AxisView Views::follow(const AxisView& view, const Walk& next, Shape shape) {
  const std::optional<Walk> walk = view.walk.then(next);
  if (walk && walk->loops.size() <= kMaxRank) return {view.base, *walk, std::move(shape)};
  return {tensor(view), next, std::move(shape)};
}

AxisView Views::transposed(const AxisView& view, const Permutation& permutation) {
  return follow(view, Walk::transposing(view.shape, permutation),
                permuted(view.shape, permutation));
}

bool Views::is_in_order(const AxisView& view) const {
  return view.walk == Walk::in_order(b_.graph()[view.base].type.elements());
}

bool Views::is_free(const AxisView& view) const {
  return is_in_order(view) || b_.graph()[view.base].constant ||
         copies_.contains({view.base, view.walk});
}

bool Views::is_free(const AxisView& view, const Permutation& permutation) const {
  const std::optional<Walk> walk = view.walk.then(Walk::transposing(view.shape, permutation));
  return walk && is_free({view.base, *walk, {}});
}

TensorId Views::tensor(const AxisView& view) {
  if (is_in_order(view)) return reshape(view.base, view.shape);
  const auto [entry, is_new] = copies_.try_emplace({view.base, view.walk});
  if (is_new) entry->second = copy(view);
  return reshape(entry->second, view.shape);
}

AxisView Views::dense(const AxisView& view) {
  AxisView sorted{view.base, view.walk.sorted(), {}};
  if (is_in_order(sorted)) return view;
  if (is_free(view)) return whole(tensor(view));
  // A slice of an image is still an image, with the base's rows.
  const Walk walk = view.walk.over_sorted();
  if (const auto axes = walk.by_axis(view.shape)) {
    Permutation order = identity_permutation(view.shape.size());
    std::ranges::stable_sort(order, std::greater(), [&](int axis) {
      return (*axes)[axis].empty() ? INT64_MAX : (*axes)[axis].front().stride;
    });
    sorted.shape = permuted(view.shape, order);
  } else {
    sorted.shape = view.shape;
  }
  return {tensor(sorted), walk, view.shape};
}

TensorId Views::copy(const AxisView& view) {
  const StridedCopy op = as_strided_copy(view);
  const TensorType base = b_.type(view.base);
  const bool keeps_image_rows = row_axis(op.shape) == 1 && op.row_window({&base, 1}, 0);
  if (base.elements() == 0 || keeps_image_rows ||
      !is_in_order({view.base, view.walk.sorted(), {}})) {
    return b_.add(op, {view.base});
  }
  Permutation order = identity_permutation(op.shape.size());
  std::ranges::stable_sort(order, std::greater(), [&](int axis) {
    return op.shape[axis] == 1 ? INT64_MAX : op.strides[axis];
  });
  return b_.transpose(reshape(view.base, permuted(op.shape, order)), inverse(order));
}

TensorId Views::reshape(TensorId id, const Shape& shape) {
  if (b_.graph()[id].type.shape == shape) return id;
  const auto [entry, is_new] = reshapes_.try_emplace({id, shape});
  if (is_new) entry->second = b_.reshape(id, shape);
  return entry->second;
}

TensorId copy_along(Builder& b, TensorId base, const Walk& walk, Shape shape) {
  return Views(b).tensor({base, walk, std::move(shape)});
}

TensorId without_repeats(Builder& b, TensorId id) {
  for (int axis = 0; b.value(id) && axis < b.type(id).rank(); ++axis) {
    const TensorId first = compose::slice(b, id, axis, 0, 1);
    if (b.value(compose::expand(b, first, b.shape(id))) == b.value(id)) id = first;
  }
  return id;
}

}  // namespace thimble
