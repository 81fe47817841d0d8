#include "compiler/data/stored_array.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>

namespace thimble {

std::string NumberType::name() const {
  if (kind == 'b') return "bool";
  return fmt::format("{}{}", kind == 'f' ? "float" : kind == 'i' ? "int" : "uint", 8 * bytes);
}

NumberType number_type(DType dtype) {
  const char kind = dtype == DType::Float32 ? 'f' : dtype == DType::Bool ? 'b' : 'i';
  return {kind, static_cast<int>(byte_size(dtype))};
}

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

float from_half(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  float magnitude = std::ldexp(static_cast<float>(fraction + (exponent == 0 ? 0 : 1024)),
                               std::max(exponent, 1) - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

double decode_number(const char* bytes, NumberType type, bool big_endian) {
  const int width = type.bytes;
  uint64_t bits = 0;
  for (int i = 0; i < width; ++i) {
    bits = bits << 8 | static_cast<uint8_t>(bytes[big_endian ? i : width - 1 - i]);
  }
  const int spare = 64 - 8 * width;
  switch (type.kind) {
    case 'f':
      return width == 2   ? from_half(static_cast<uint16_t>(bits))
             : width == 4 ? std::bit_cast<float>(static_cast<uint32_t>(bits))
                          : std::bit_cast<double>(bits);
    case 'i':
      return static_cast<double>(static_cast<int64_t>(bits << spare) >> spare);
    case 'b':
      return bits != 0 ? 1 : 0;
    default:
      return static_cast<double>(bits);
  }
}

StoredArray array_in_memory(std::string name, NumberType type, Shape shape, std::string bytes) {
  THIMBLE_ASSERT(std::ssize(bytes) == element_count(shape) * type.bytes);
  const auto held = std::make_shared<const std::string>(std::move(bytes));
  const auto read = [held, type](int64_t first, int64_t count) {
    std::vector<double> values(count);
    for (int64_t i = 0; i < count; ++i) {
      values[i] = decode_number(&(*held)[(first + i) * type.bytes], type);
    }
    return values;
  };
  return {std::move(name), type, std::move(shape), read};
}

Array array_of(TensorType type, const std::vector<double>& values) {
  if (type.is_float()) {
    return Array::from_floats(type.shape, std::vector<float>(values.begin(), values.end()));
  }
  return Array::from_integers(std::move(type), std::vector<int64_t>(values.begin(), values.end()));
}

}  // namespace thimble
