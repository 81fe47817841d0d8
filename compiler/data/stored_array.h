#pragma once

// What every kind of data file is opened as.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "compiler/ir/array.h"

namespace thimble {

struct NumberType {
  char kind = 'f';  // NumPy's letter: 'f', 'i', 'u' or 'b'
  int bytes = 4;

  std::string name() const;  // "float32"
  bool operator==(const NumberType&) const = default;
};

NumberType number_type(DType dtype);

// IEEE 754's binary16.
float from_half(uint16_t bits);
double decode_number(const char* bytes, NumberType type, bool big_endian = false);

// Without its axes of extent 1.
Shape squeezed(Shape shape);

// An array that stays where it is and is read in parts, so it may be far larger than an Array.
struct StoredArray {
  std::string name;  // empty if it has none
  NumberType type;
  Shape shape;
  // `count` elements from `first` on, in C order. Safe to call from several threads.
  std::function<std::vector<double>(int64_t first, int64_t count)> read;
};

// `bytes` are little-endian, in C order.
StoredArray array_in_memory(std::string name, NumberType type, Shape shape, std::string bytes);

// `values` as an Array; they must fit the type.
Array array_of(TensorType type, const std::vector<double>& values);

}  // namespace thimble
