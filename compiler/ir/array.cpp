#include "compiler/ir/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace thimble {
namespace {

// Calls `visit` with a zero of the C++ type that holds an integer dtype.
template <typename Visit>
void with_integer_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::Int8:
      return visit(int8_t{});
    case DType::Int16:
      return visit(int16_t{});
    case DType::Int32:
      return visit(int32_t{});
    case DType::Int64:
      return visit(int64_t{});
    case DType::Bool:
      return visit(uint8_t{});
    case DType::Float32:
      internal_error("expected integers, not floats");
  }
}

bool is_per_channel(const Array& array) {
  return array.type().quantization && array.type().quantization->per_channel();
}

// Calls visit(index, scale) for each element.
template <typename Visit>
void for_each_scale(const Shape& shape, const Quantization& quantization, const Visit& visit) {
  const int64_t count = element_count(shape);
  const int64_t run =
      quantization.per_channel() ? contiguous_strides(shape).at(quantization.axis) : count;
  for (int64_t start = 0; start < count; start += run) {
    const float scale = quantization.scales[start / run % std::ssize(quantization.scales)];
    for (int64_t i = start; i < start + run; ++i) visit(i, scale);
  }
}

Array copy_elements(const Array& array, TensorType type, std::span<const int64_t> offsets) {
  Array result(std::move(type));
  THIMBLE_ASSERT(result.size() == std::ssize(offsets));
  const int64_t width = byte_size(array.dtype());
  const int64_t count = array.size();
  const std::byte* from = array.bytes().data();
  std::byte* to = result.mutable_bytes().data();
  for (const int64_t offset : offsets) {
    THIMBLE_ASSERT(offset >= 0 && offset < count);
    std::memcpy(to, from + offset * width, width);
    to += width;
  }
  return result;
}

}  // namespace

Array::Array(TensorType type) : type_(std::move(type)) {
  check_limits(type_.shape);
  bytes_ = std::make_shared<std::vector<std::byte>>(type_.bytes());
}

Array::Array(TensorType type, std::span<const std::byte> bytes) : Array(std::move(type)) {
  THIMBLE_ASSERT(bytes.size() == bytes_->size());
  std::ranges::copy(bytes, bytes_->begin());
}

Array Array::from_floats(Shape shape, std::span<const float> values) {
  return {{DType::Float32, std::move(shape)}, std::as_bytes(values)};
}

Array Array::from_integers(TensorType type, std::span<const int64_t> values) {
  Array result(std::move(type));
  THIMBLE_ASSERT(result.size() == std::ssize(values));
  with_integer_type(result.dtype(), [&]<typename T>(T) {
    std::ranges::transform(values, result.mutable_values<T>().begin(), [](int64_t value) {
      THIMBLE_ASSERT(static_cast<T>(value) == value);
      return static_cast<T>(value);
    });
  });
  return result;
}

std::span<std::byte> Array::mutable_bytes() {
  if (bytes_.use_count() > 1) bytes_ = std::make_shared<std::vector<std::byte>>(*bytes_);
  return *bytes_;
}

std::vector<int64_t> Array::integers() const {
  std::vector<int64_t> result;
  with_integer_type(dtype(),
                    [&]<typename T>(T) { result.assign(values<T>().begin(), values<T>().end()); });
  return result;
}

Array Array::reinterpreted(TensorType type) const {
  THIMBLE_ASSERT(type.bytes() == type_.bytes());
  Array result = *this;
  result.type_ = std::move(type);
  return result;
}

bool Array::operator==(const Array& other) const {
  return type_ == other.type_ && (bytes_ == other.bytes_ || *bytes_ == *other.bytes_);
}

Array to_float(const Array& array) {
  if (array.type().is_float()) return array;
  const Quantization quantization = array.type().quantization.value_or(Quantization::per_tensor(1));
  Array result({DType::Float32, array.shape()});
  const std::span<float> reals = result.mutable_values<float>();
  with_integer_type(array.dtype(), [&]<typename T>(T) {
    const std::span<const T> codes = array.values<T>();
    for_each_scale(array.shape(), quantization, [&](int64_t i, float scale) {
      reals[i] = scale * static_cast<float>(int64_t{codes[i]} - quantization.zero_point);
    });
  });
  return result;
}

Array quantize(const Array& floats, DType dtype, const Quantization& quantization) {
  Array result({dtype, floats.shape(), quantization});
  const std::span<const float> reals = floats.values<float>();
  // 2^62 stands in for the ends of Int64, which a double cannot hold.
  const double lowest = std::max(static_cast<double>(lowest_value(dtype)), -0x1p62);
  const double highest = std::min(static_cast<double>(highest_value(dtype)), 0x1p62);
  with_integer_type(dtype, [&]<typename T>(T) {
    const std::span<T> codes = result.mutable_values<T>();
    for_each_scale(floats.shape(), quantization, [&](int64_t i, float scale) {
      const double steps = std::isnan(reals[i]) ? 0 : std::round(reals[i] / scale);
      codes[i] = static_cast<T>(std::clamp(steps + quantization.zero_point, lowest, highest));
    });
  });
  return result;
}

Array gathered(const Array& array, Shape shape, std::span<const int64_t> offsets) {
  const Array source = is_per_channel(array) ? to_float(array) : array;
  return copy_elements(source, source.type().with_shape(std::move(shape)), offsets);
}

Array transposed(const Array& array, const Permutation& permutation) {
  TensorType type = array.type().with_shape(permuted(array.shape(), permutation));
  if (std::ranges::is_sorted(permutation)) return array;
  if (is_per_channel(array)) {
    type.quantization->axis = inverse(permutation).at(type.quantization->axis);
  }
  const auto strides = permuted(contiguous_strides(array.shape()), permutation);
  return copy_elements(array, type, strided_offsets(type.shape, strides));
}

Array reshaped(const Array& array, Shape shape) {
  TensorType type = array.type().with_shape(std::move(shape));
  if (!is_per_channel(array)) return array.reinterpreted(type);
  const int old_axis = type.quantization->axis;
  const int64_t old_stride = contiguous_strides(array.shape()).at(old_axis);
  const auto strides = contiguous_strides(type.shape);
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis] == array.shape()[old_axis] && strides[axis] == old_stride) {
      type.quantization->axis = axis;
      return array.reinterpreted(type);
    }
  }
  return reshaped(to_float(array), type.shape);
}

}  // namespace thimble
