#include "compiler/ir/type.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/ir/error.h"

namespace thimble {
namespace {

struct DTypeFacts {
  std::string_view name, c_type;
  int64_t bytes, lowest, highest;
};

const DTypeFacts& facts(DType dtype) {
  static constexpr std::array<DTypeFacts, 6> kFacts{{
      {"float32", "float", 4, 0, 0},
      {"int8", "int8_t", 1, INT8_MIN, INT8_MAX},
      {"int16", "int16_t", 2, INT16_MIN, INT16_MAX},
      {"int32", "int32_t", 4, INT32_MIN, INT32_MAX},
      {"int64", "int64_t", 8, INT64_MIN, INT64_MAX},
      {"bool", "uint8_t", 1, 0, 1},
  }};
  return kFacts.at(static_cast<size_t>(dtype));
}

}  // namespace

int64_t byte_size(DType dtype) { return facts(dtype).bytes; }
std::string_view to_string(DType dtype) { return facts(dtype).name; }
std::string_view c_type(DType dtype) { return facts(dtype).c_type; }
int64_t lowest_value(DType dtype) { return facts(dtype).lowest; }
int64_t highest_value(DType dtype) { return facts(dtype).highest; }

float TensorType::scale() const {
  THIMBLE_ASSERT(quantization && quantization->scales.size() == 1);
  return quantization->scales[0];
}

int32_t TensorType::zero_point() const {
  THIMBLE_ASSERT(quantization);
  return quantization->zero_point;
}

int32_t TensorType::quantize(float real) const {
  if (std::isnan(real)) return zero_point();
  const double code = static_cast<double>(std::round(real / scale())) + zero_point();
  return static_cast<int32_t>(std::clamp(code, static_cast<double>(lowest_value(dtype)),
                                         static_cast<double>(highest_value(dtype))));
}

std::string to_string(const TensorType& type) {
  std::string text = fmt::format("{}{}", to_string(type.dtype), to_string(type.shape));
  if (!type.quantization) return text;
  if (type.quantization->per_channel()) {
    return fmt::format("{} scales on axis {}", text, type.quantization->axis);
  }
  return fmt::format("{} scale {} zero {}", text, type.scale(), type.zero_point());
}

}  // namespace thimble
