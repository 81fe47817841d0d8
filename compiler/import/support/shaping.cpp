#include "compiler/import/support/shaping.h"

#include <algorithm>
#include <cmath>

#include "compiler/import/support/source.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/gather.h"
#include "compiler/ops/norm.h"
#include "compiler/ops/support/budget.h"
#include "compiler/ops/support/movement.h"

namespace thimble::source {
namespace {

Array integer_constant(const Builder& b, TensorId x) {
  const std::optional<Array> value = b.value(x);
  if (!value || value->dtype() != DType::Int32 || value->type().is_real()) {
    user_error("it is supported only on integers that are known at compile time, such as shapes");
  }
  return *value;
}

Shape image_in_blocks(const Builder& b, TensorId x, int64_t block) {
  Shape shape = b.shape(x);
  if (shape.size() != 4 || block < 1 || block > kMaxElements) {
    user_error("a block size of {} does not fit the input {}", block, to_string(shape));
  }
  return shape;
}

}  // namespace

TensorId integers(Builder& b, const Shape& shape, const std::vector<int64_t>& values) {
  return b.constant(narrowed(Array::from_integers({DType::Int64, shape}, values)));
}

TensorId fold_integers(Builder& b, TensorId x, TensorId y,
                       const std::function<int64_t(int64_t, int64_t)>& function) {
  integer_constant(b, x);
  integer_constant(b, y);
  const Shape shape = broadcast_shapes(b.shape(x), b.shape(y));
  std::vector<int64_t> values = integer_constant(b, compose::expand(b, x, shape)).integers();
  std::ranges::transform(values, integer_constant(b, compose::expand(b, y, shape)).integers(),
                         values.begin(), function);
  return integers(b, shape, values);
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) user_error("it divides {} by zero", a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t floor_remainder(int64_t a, int64_t b) { return a - floor_quotient(a, b) * b; }

TensorId product(Builder& b, TensorId x, bool keep_axis) {
  const Array value = integer_constant(b, x);
  if (value.shape().size() != 1) user_error("it is supported only on a vector, such as a shape");
  int64_t result = 1;
  for (const int64_t factor : value.integers()) {
    result *= factor;
    if (result < INT32_MIN || result > INT32_MAX) user_error("its product is past 32 bits");
  }
  return integers(b, keep_axis ? Shape{1} : Shape{}, {result});
}

TensorId range(Builder& b, const Array& start, const Array& limit, const Array& step) {
  const auto number = [](const Array& array) -> double {
    if (array.size() != 1) user_error("its bounds and step must be scalars");
    if (array.type().is_real()) return to_float(array).values<float>()[0];
    return static_cast<double>(array.integers()[0]);
  };
  const double first = number(start);
  const double delta = number(step);
  const double count = std::max(std::ceil((number(limit) - first) / delta), 0.0);
  if (!(count <= kMaxElements)) user_error("its step {} never reaches {}", delta, number(limit));
  check_computed_size({static_cast<int64_t>(count)});
  const bool real = start.type().is_real();
  Array result({real ? DType::Float32 : DType::Int32, {static_cast<int64_t>(count)}});
  for (int64_t i = 0; i < result.size(); ++i) {
    const double value = first + static_cast<double>(i) * delta;
    if (real) {
      result.mutable_values<float>()[i] = static_cast<float>(value);
    } else {
      result.mutable_values<int32_t>()[i] =
          static_cast<int32_t>(std::clamp<double>(value, INT32_MIN, INT32_MAX));
    }
  }
  return b.constant(result);
}

std::vector<int> normalize_axes(const std::vector<int64_t>& axes, size_t rank) {
  std::vector<int> result;
  result.reserve(axes.size());
  for (const int64_t axis : axes) result.push_back(normalize_axis(axis, rank));
  return result;
}

TensorId reshape(Builder& b, TensorId x, Shape shape) {
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    check_limits(shape);
    *open = b.type(x).elements() / std::max<int64_t>(element_count(shape), 1);
  }
  return b.reshape(x, shape);
}

TensorId squeeze(Builder& b, TensorId x, const std::vector<int64_t>& axes) {
  const Shape shape = b.shape(x);
  const std::vector<int> named = normalize_axes(axes, shape.size());
  Shape result;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (named.empty() ? shape[axis] != 1 : std::ranges::count(named, axis) == 0) {
      result.push_back(shape[axis]);
    } else if (shape[axis] != 1) {
      user_error("axis {} of the shape {} cannot be squeezed", axis, to_string(shape));
    }
  }
  return b.reshape(x, result);
}

TensorId unsqueeze(Builder& b, TensorId x, const std::vector<int64_t>& axes) {
  Shape shape = b.shape(x);
  check_limits(Shape(shape.size() + axes.size(), 1));
  std::vector<int> added = normalize_axes(axes, shape.size() + axes.size());
  std::ranges::sort(added);
  if (std::ranges::adjacent_find(added) != added.end()) {
    user_error("its axes {} repeat", to_string(axes));
  }
  for (const int axis : added) shape.insert(shape.begin() + axis, 1);
  return b.reshape(x, shape);
}

TensorId transpose(Builder& b, TensorId x, const std::vector<int64_t>& order) {
  return b.transpose(x, normalize_axes(order, b.shape(x).size()));
}

TensorId slice(Builder& b, TensorId x, int axis, int64_t begin, int64_t end, int64_t step) {
  if (step == 0) user_error("its step is 0");
  const int64_t extent = movement::split_at(b.shape(x), axis).extent;
  const int64_t before = step < 0 ? 1 : 0;
  const auto position = [&](int64_t index) {
    return std::clamp(index < 0 ? index + extent : index, -before, extent - before);
  };
  step = std::clamp(step, -kMaxElements, kMaxElements);
  const int64_t distance = (position(end) - position(begin)) * (step < 0 ? -1 : 1);
  const int64_t count = ceil_div(std::max<int64_t>(distance, 0), std::abs(step));
  return compose::slice(b, x, axis, position(begin), count, step);
}

std::vector<TensorId> split(Builder& b, TensorId x, int axis, const std::vector<int64_t>& sizes) {
  std::vector<TensorId> parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    parts.push_back(compose::slice(b, x, axis, start, size));
    start += size;
  }
  if (start != movement::split_at(b.shape(x), axis).extent) {
    user_error("the parts {} do not make up axis {} of {}", to_string(sizes), axis,
               to_string(b.shape(x)));
  }
  return parts;
}

TensorId gather_nd(Builder& b, TensorId x, const Array& indices) {
  const Shape shape = b.shape(x);
  movement::check_indices(indices.type());
  Shape outer = indices.shape();
  if (outer.empty() || outer.back() < 1 || outer.back() > std::ssize(shape)) {
    user_error("indices of shape {} do not fit the input {}", to_string(outer), to_string(shape));
  }
  const int64_t depth = outer.back();
  outer.pop_back();
  const std::vector<int64_t> coordinates = indices.integers();
  std::vector<int64_t> rows(element_count(outer));
  for (int64_t i = 0; i < indices.size(); ++i) {
    const int64_t extent = shape[i % depth];
    rows[i / depth] =
        rows[i / depth] * extent + movement::resolve_index(coordinates[i], extent, true);
  }
  Shape flat(shape.begin() + depth - 1, shape.end());
  flat[0] = element_count(std::span(shape).first(depth));
  return b.add(Gather{}, {b.reshape(x, flat), integers(b, outer, rows)});
}

TensorId space_to_depth(Builder& b, TensorId x, int64_t block, bool channel_first) {
  const Shape s = image_in_blocks(b, x, block);
  x = b.reshape(x, {s[0] * (s[1] / block), block, s[2] / block, block, s[3]});
  x = b.transpose(x, channel_first ? Permutation{0, 2, 4, 1, 3} : Permutation{0, 2, 1, 3, 4});
  return reshape(b, x, {s[0], s[1] / block, s[2] / block, -1});
}

TensorId depth_to_space(Builder& b, TensorId x, int64_t block, bool channel_first) {
  const Shape s = image_in_blocks(b, x, block);
  const int64_t channels = s[3] / (block * block);
  if (channel_first) {
    x = b.transpose(b.reshape(x, {s[0] * s[1], s[2], channels, block, block}), {0, 3, 1, 4, 2});
  } else {
    x = b.transpose(b.reshape(x, {s[0] * s[1], s[2], block, block * channels}), {0, 2, 1, 3});
  }
  return b.reshape(x, {s[0], s[1] * block, s[2] * block, channels});
}

TensorId l2_normalize(Builder& b, TensorId x, const std::optional<TensorType>& like) {
  const TensorType type = b.type(x);
  if (type.rank() == 0) user_error("its input is a scalar");
  const Shape channels{type.shape.back()};
  check_computed_size(channels);
  const auto count = static_cast<float>(channels[0]);
  Norm op;
  op.kind = Norm::Kind::Rms;
  op.epsilon = 1e-12F / count;
  const std::vector<float> gamma(channels[0], 1 / std::sqrt(count));
  return b.add(op,
               {x, b.constant(Array::from_floats(channels, gamma)),
                b.constant(Array({DType::Float32, channels}))},
               like.value_or(type));
}

}  // namespace thimble::source
