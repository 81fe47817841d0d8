#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "compiler/ir/error.h"
#include "compiler/ir/type.h"

namespace thimble {

// A tensor's values. Copies are cheap: they share their bytes until one is written.
class Array {
 public:
  Array() : Array(TensorType{}) {}
  explicit Array(TensorType type);  // all bytes zero
  Array(TensorType type, std::span<const std::byte> bytes);

  static Array from_floats(Shape shape, std::span<const float> values);
  // Of any integer type or Bool; each value must fit.
  static Array from_integers(TensorType type, std::span<const int64_t> values);

  const TensorType& type() const { return type_; }
  const Shape& shape() const { return type_.shape; }
  DType dtype() const { return type_.dtype; }
  int64_t size() const { return type_.elements(); }

  std::span<const std::byte> bytes() const { return *bytes_; }
  std::span<std::byte> mutable_bytes();

  // T is float, int8_t, int16_t, int32_t, int64_t, or uint8_t for Bool.
  template <typename T>
  std::span<const T> values() const {
    THIMBLE_ASSERT(holds<T>());
    return {reinterpret_cast<const T*>(bytes_->data()), bytes_->size() / sizeof(T)};
  }
  template <typename T>
  std::span<T> mutable_values() {
    THIMBLE_ASSERT(holds<T>());
    return {reinterpret_cast<T*>(mutable_bytes().data()), bytes_->size() / sizeof(T)};
  }

  // The codes, indices or truth values, widened.
  std::vector<int64_t> integers() const;

  // The same bytes under another type of the same size.
  Array reinterpreted(TensorType type) const;

  bool operator==(const Array& other) const;

 private:
  template <typename T>
  bool holds() const {
    return std::is_floating_point_v<T> == type_.is_float() &&
           static_cast<int64_t>(sizeof(T)) == byte_size(type_.dtype);
  }

  TensorType type_;
  std::shared_ptr<std::vector<std::byte>> bytes_;
};

// Codes are dequantized; indices and truth values are converted.
Array to_float(const Array& array);

// Rounds as TensorType::quantize does, with a scale per channel if there are several.
Array quantize(const Array& floats, DType dtype, const Quantization& quantization);

// The elements at `offsets`, under `shape`. Per-channel scales cannot follow: the result is float.
Array gathered(const Array& array, Shape shape, std::span<const int64_t> offsets);

// Per-channel scales follow their axis. A reshape that splits or merges it gives floats.
Array transposed(const Array& array, const Permutation& permutation);
Array reshaped(const Array& array, Shape shape);

}  // namespace thimble
