#include "compiler/ops/support/movement.h"

#include <cstring>
#include <numeric>

namespace thimble::movement {
namespace {

std::vector<int64_t> every_offset(const Array& array) {
  std::vector<int64_t> offsets(array.size());
  std::iota(offsets.begin(), offsets.end(), 0);
  return offsets;
}

}  // namespace

TensorType result_type(Types sources, Shape shape) {
  THIMBLE_ASSERT(!sources.empty());
  check_limits(shape);
  const TensorType& first = sources.front();
  bool needs_floats = false;
  for (const TensorType& type : sources) {
    if (type.is_real() != first.is_real() || (!type.is_real() && type.dtype != first.dtype)) {
      user_error("it mixes {} with {}", to_string(first), to_string(type));
    }
    needs_floats |= type.is_float() || (type.quantization && type.quantization->per_channel());
  }
  if (needs_floats) return {DType::Float32, std::move(shape)};
  return first.with_shape(std::move(shape));
}

void copy(const Array& source, std::span<const int64_t> from, Array& target,
          std::span<const int64_t> to) {
  THIMBLE_ASSERT(from.size() == to.size());
  THIMBLE_ASSERT(source.type().with_shape({}) == target.type().with_shape({}));
  const int64_t width = byte_size(source.dtype());
  const std::byte* in = source.bytes().data();
  std::byte* out = target.mutable_bytes().data();
  for (size_t i = 0; i < from.size(); ++i) {
    std::memcpy(out + to[i] * width, in + from[i] * width, width);
  }
}

void read(const Array& source, std::span<const int64_t> from, Array& target) {
  copy(source, from, target, every_offset(target));
}

void write(const Array& source, Array& target, std::span<const int64_t> to) {
  copy(source, every_offset(source), target, to);
}

std::vector<int64_t> broadcast_offsets(const Shape& from, const Shape& to) {
  return strided_offsets(to, broadcast_strides(from, to));
}

Reach reach(std::span<const int64_t> shape, std::span<const int64_t> strides, int64_t start) {
  Reach result{start, start};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (strides[axis] < 0 ? result.lowest : result.highest) += (shape[axis] - 1) * strides[axis];
  }
  return result;
}

void check_view(const Shape& whole, const Shape& shape, std::span<const int64_t> strides,
                int64_t start) {
  check_limits(shape);
  const auto is_modest = [](int64_t value) {
    return value >= -kMaxElements && value <= kMaxElements;
  };
  if (strides.size() == shape.size() && is_modest(start) &&
      std::ranges::all_of(strides, is_modest)) {
    const Reach span = reach(shape, strides, start);
    if (element_count(shape) == 0 || (span.lowest >= 0 && span.highest < element_count(whole))) {
      return;
    }
  }
  user_error("a view of shape {} with strides {} from element {} leaves a tensor of shape {}",
             to_string(shape), to_string(strides), start, to_string(whole));
}

AxisSplit split_at(const Shape& shape, int axis) {
  if (axis < 0 || axis >= std::ssize(shape)) {
    user_error("axis {} is out of range for a tensor of shape {}", axis, to_string(shape));
  }
  const std::span<const int64_t> extents(shape);
  return {element_count(extents.first(axis)), shape[axis],
          element_count(extents.subspan(axis + 1))};
}

void check_indices(const TensorType& type) {
  if (type.dtype != DType::Int32 || type.is_real()) {
    user_error("its indices are {}, not integers", to_string(type));
  }
}

int64_t resolve_index(int64_t index, int64_t extent, bool wrap_negative) {
  if (index >= extent || index < (wrap_negative ? -extent : 0)) {
    user_error("the index {} is out of range for an axis of extent {}", index, extent);
  }
  return index < 0 ? index + extent : index;
}

}  // namespace thimble::movement
