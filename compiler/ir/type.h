#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/ir/shape.h"

namespace thimble {

// Int64 is only for the biases of 16-bit layers; indices are Int32. A Bool is one byte, 0 or 1.
enum class DType : uint8_t { Float32, Int8, Int16, Int32, Int64, Bool };

int64_t byte_size(DType dtype);
std::string_view to_string(DType dtype);  // "int8"
std::string_view c_type(DType dtype);     // "int8_t"; uint8_t for Bool
int64_t lowest_value(DType dtype);
int64_t highest_value(DType dtype);

// real = scale * (code - zero_point). Activations have one scale, and a zero point of 0 at 16 bits.
// Constants may have a scale for each index of `axis`.
struct Quantization {
  std::vector<float> scales;
  int32_t zero_point = 0;
  int axis = 0;

  static Quantization per_tensor(float scale, int32_t zero_point = 0) {
    return {{scale}, zero_point};
  }
  bool per_channel() const { return scales.size() > 1; }
  float scale(int64_t channel) const { return scales.at(per_channel() ? channel : 0); }
  bool operator==(const Quantization&) const = default;
};

struct TensorType {
  DType dtype = DType::Float32;
  Shape shape;
  std::optional<Quantization> quantization;  // absent for floats, indices and masks

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elements() const { return element_count(shape); }
  int64_t bytes() const { return elements() * byte_size(dtype); }
  bool is_float() const { return dtype == DType::Float32; }
  bool is_quantized() const { return quantization.has_value(); }
  // Holds real numbers, in either form, rather than indices or truth values.
  bool is_real() const { return is_float() || is_quantized(); }

  // Of a tensor quantized as a whole.
  float scale() const;
  int32_t zero_point() const;
  // The nearest code, ties away from zero, saturated.
  int32_t quantize(float real) const;

  TensorType with_shape(Shape other) const { return {dtype, std::move(other), quantization}; }
  bool operator==(const TensorType&) const = default;
};

// "int8[1, 8] scale 0.5 zero -3"
std::string to_string(const TensorType& type);

}  // namespace thimble
