#include "compiler/ops/support/slices.h"

#include <utility>

#include "compiler/ops/support/movement.h"

namespace thimble {

std::vector<int64_t> slice_offsets(const Shape& shape, int axis, std::span<const int64_t> indices) {
  const auto [outer, extent, inner] = movement::split_at(shape, axis);
  std::vector<int64_t> offsets;
  offsets.reserve(outer * std::ssize(indices) * inner);
  for (int64_t block = 0; block < outer; ++block) {
    for (const int64_t index : indices) {
      for (int64_t i = 0; i < inner; ++i) offsets.push_back((block * extent + index) * inner + i);
    }
  }
  return offsets;
}

Array take_slices(const Array& array, int axis, std::span<const int64_t> indices) {
  TensorType type = array.type();
  type.shape.at(axis) = std::ssize(indices);
  if (type.quantization && type.quantization->per_channel() && type.quantization->axis == axis) {
    const std::vector<float> scales = std::exchange(type.quantization->scales, {});
    for (const int64_t index : indices) type.quantization->scales.push_back(scales[index]);
  }
  const Array unscaled = array.reinterpreted({array.dtype(), array.shape()});
  return gathered(unscaled, type.shape, slice_offsets(array.shape(), axis, indices))
      .reinterpreted(type);
}

}  // namespace thimble
