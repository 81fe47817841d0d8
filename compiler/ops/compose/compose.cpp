#include "compiler/ops/compose/compose.h"

#include <algorithm>
#include <cstdlib>

#include "compiler/ops/binary.h"
#include "compiler/ops/concat.h"
#include "compiler/ops/strided_copy.h"
#include "compiler/ops/support/movement.h"
#include "compiler/ops/support/slices.h"

namespace thimble::compose {
namespace {

template <typename T>
TensorId add_like(Builder& b, T op, std::vector<TensorId> inputs, const Like& like) {
  if (like) return b.add(std::move(op), std::move(inputs), *like);
  return b.add(std::move(op), std::move(inputs));
}

}  // namespace

TensorId to_nhwc(Builder& b, TensorId x) {
  const Shape shape = b.shape(x);
  if (shape.size() == 4) return b.transpose(x, {0, 2, 3, 1});
  if (shape.size() != 3) user_error("its input {} should have 3 or 4 axes", to_string(shape));
  return b.reshape(b.transpose(x, {0, 2, 1}), {shape[0], shape[2], 1, shape[1]});
}

TensorId from_nhwc(Builder& b, TensorId x, int rank) {
  const Shape shape = b.shape(x);
  THIMBLE_ASSERT(shape.size() == 4 && (rank == 3 || rank == 4));
  if (rank == 4) return b.transpose(x, {0, 3, 1, 2});
  return b.transpose(b.reshape(x, {shape[0], shape[1], shape[3]}), {0, 2, 1});
}

TensorId slice(Builder& b, TensorId x, int axis, int64_t start, int64_t count, int64_t step) {
  const TensorType type = b.type(x);
  const int64_t extent = movement::split_at(type.shape, axis).extent;
  if (count == 0) start = 0;
  if (count <= 1) step = 1;
  const auto inside = [&](int64_t position) { return position >= 0 && position < extent; };
  if (count != 0 && (!inside(start) || count < 0 || count > extent || step < -extent ||
                     step > extent || !inside(start + (count - 1) * step))) {
    user_error("{} elements from {}, {} apart, leave axis {} of a tensor of shape {}", count, start,
               step, axis, to_string(type.shape));
  }
  if (count == extent && step == 1) return x;
  if (count > 0 && type.quantization && type.quantization->per_channel()) {
    const std::vector<int64_t> indices = strided_offsets({count}, {&step, 1}, start);
    return b.constant(take_slices(b.value(x).value(), axis, indices));
  }

  StridedCopy op;
  op.shape = type.shape;
  op.shape[axis] = count;
  op.strides = contiguous_strides(type.shape);
  op.start = start * op.strides[axis];
  op.strides[axis] *= step;
  return b.add(op, {x});
}

TensorId expand(Builder& b, TensorId x, const Shape& shape) {
  const Shape from = b.shape(x);
  check_limits(shape);
  if (broadcast_shapes(from, shape) != shape) {
    user_error("cannot expand {} to {}", to_string(from), to_string(shape));
  }
  if (element_count(from) == element_count(shape)) return b.reshape(x, shape);
  StridedCopy op;
  op.shape = shape;
  op.strides = broadcast_strides(from, shape);
  return b.add(op, {x});
}

TensorId tile(Builder& b, TensorId x, const std::vector<int64_t>& repeats) {
  Shape shape = b.shape(x);
  check_limits(repeats);
  if (repeats.size() > shape.size()) shape.insert(shape.begin(), repeats.size() - shape.size(), 1);
  x = b.reshape(x, shape);
  const auto first = static_cast<int>(shape.size() - repeats.size());
  for (int axis = first; axis < std::ssize(shape); ++axis) {
    const int64_t times = repeats[axis - first];
    if (times == 1) continue;
    const auto [outer, extent, inner] = movement::split_at(shape, axis);
    shape[axis] *= times;
    if (extent != 1) {
      x = expand(b, b.reshape(x, {outer, 1, extent * inner}), {outer, times, extent * inner});
      x = b.reshape(x, shape);
    }
    x = expand(b, x, shape);
  }
  return x;
}

TensorId concat(Builder& b, const std::vector<TensorId>& inputs, int axis, const Like& like) {
  if (inputs.empty()) user_error("it has nothing to join");
  std::vector<TensorId> parts = inputs;
  std::erase_if(parts, [&](TensorId id) { return b.type(id).elements() == 0; });
  if (parts.empty()) return inputs.front();
  if (parts.size() == 1) return parts.front();
  Concat op;
  op.axis = axis;
  return add_like(b, op, std::move(parts), like);
}

TensorId pad(Builder& b, TensorId x, Pad op) {
  const Shape shape = b.shape(x);
  const auto is_modest = [](int64_t n) { return n >= -kMaxElements && n <= kMaxElements; };
  if (op.before.size() != shape.size() || op.after.size() != shape.size() ||
      !std::ranges::all_of(op.before, is_modest) || !std::ranges::all_of(op.after, is_modest)) {
    user_error("the padding ({}) does not fit a tensor of shape {}", op.attributes(),
               to_string(shape));
  }
  std::vector<int64_t> crop_before;
  std::vector<int64_t> crop_after;
  bool grows = false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    crop_before.push_back(std::max<int64_t>(-op.before[axis], 0));
    crop_after.push_back(std::max<int64_t>(-op.after[axis], 0));
    op.before[axis] += crop_before[axis];
    op.after[axis] += crop_after[axis];
    grows |= op.before[axis] != 0 || op.after[axis] != 0;
  }
  const auto crop = [&](TensorId id) {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const int64_t kept = b.shape(id)[axis] - crop_before[axis] - crop_after[axis];
      id = slice(b, id, axis, crop_before[axis], kept);
    }
    return id;
  };
  if (!grows) return crop(x);
  // As in PyTorch, a reflection or replica may show what is cropped, and a circular pad may not.
  const bool crops_first = op.mode == Pad::Mode::Constant || op.mode == Pad::Mode::Circular;
  return crops_first ? b.add(op, {crop(x)}) : crop(b.add(op, {x}));
}

TensorId reduce(Builder& b, TensorId x, Reduce::Kind kind, std::vector<int> axes, bool keep_axes,
                const Like& like) {
  const Shape shape = b.shape(x);
  for (const int axis : axes) movement::split_at(shape, axis);
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());

  Reduce op;
  op.kind = kind;
  if (axes.empty()) {
    return b.reshape(add_like(b, op, {b.reshape(x, {1, element_count(shape)})}, like), shape);
  }
  // The reduced axes are gathered at the place of the last of them.
  Permutation order;
  Shape result;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const bool reduced = std::ranges::binary_search(axes, axis);
    if (!reduced || keep_axes) result.push_back(reduced ? 1 : shape[axis]);
    if (!reduced) order.push_back(axis);
    if (axis == axes.back()) order.insert(order.end(), axes.begin(), axes.end());
  }
  op.end_axis = axes.back() + 1;
  op.first_axis = op.end_axis - static_cast<int>(axes.size());
  return b.reshape(add_like(b, op, {b.transpose(x, order)}, like), result);
}

TensorId softmax(Builder& b, TensorId x, int axis, const Softmax& op, const Like& like) {
  const Shape shape = b.shape(x);
  if (shape.empty()) return b.reshape(add_like(b, op, {b.reshape(x, {1})}, like), shape);
  movement::split_at(shape, axis);
  Permutation order = identity_permutation(shape.size());
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return b.transpose(add_like(b, op, {b.transpose(x, order)}, like), inverse(order));
}

TensorId channel_affine(Builder& b, TensorId x, int axis, const Array& scale, const Array& shift) {
  const Shape shape = b.shape(x);
  const int64_t channels = movement::split_at(shape, axis).extent;
  if (scale.size() != channels || shift.size() != channels) {
    user_error("{} scales and {} shifts do not fit axis {} of a tensor of shape {}", scale.size(),
               shift.size(), axis, to_string(shape));
  }
  Shape along_axis(shape.size() - axis, 1);
  along_axis.front() = channels;
  Binary multiply;
  multiply.kind = Binary::Kind::Mul;
  const TensorId scaled = b.add(multiply, {x, b.constant(reshaped(scale, along_axis))});
  return b.add(Binary{}, {scaled, b.constant(reshaped(shift, along_axis))});
}

}  // namespace thimble::compose
