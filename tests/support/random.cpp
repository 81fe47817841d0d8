#include "tests/support/random.h"

#include <vector>

namespace thimble::testing {

int64_t Random::integer(int64_t lowest, int64_t highest) {
  THIMBLE_ASSERT(lowest <= highest);
  return lowest + static_cast<int64_t>(engine_() % static_cast<uint64_t>(highest - lowest + 1));
}

float Random::real(float lowest, float highest) {
  return lowest + (highest - lowest) * static_cast<float>(engine_() >> 8) * 0x1p-24F;
}

Permutation Random::permutation(size_t rank) {
  Permutation order = identity_permutation(rank);
  for (int64_t i = std::ssize(order) - 1; i > 0; --i) std::swap(order[i], order[integer(0, i)]);
  return order;
}

TensorType Random::activation_type(Shape shape, DType dtype) {
  const float span = real(2, 12);
  if (dtype == DType::Int16) {
    return {dtype, std::move(shape), Quantization::per_tensor(span / 65535)};
  }
  const auto zero_point = pick<int64_t>({-128, 127, 0, integer(-128, 127), integer(-40, 40)});
  return {dtype, std::move(shape),
          Quantization::per_tensor(span / 255, static_cast<int32_t>(zero_point))};
}

Array Random::array(const TensorType& type) {
  if (type.is_float()) {
    Array result(type);
    for (float& value : result.mutable_values<float>()) value = real(-1, 1);
    return result;
  }
  const bool wide = byte_size(type.dtype) >= 4;
  const int64_t lowest = wide ? -100 : lowest_value(type.dtype);
  const int64_t highest = wide ? 100 : highest_value(type.dtype);
  std::vector<int64_t> values(type.elements());
  for (int64_t& value : values) value = integer(lowest, highest);
  return Array::from_integers(type, values);
}

}  // namespace thimble::testing
