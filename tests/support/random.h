#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

#include "compiler/ir/array.h"

namespace thimble::testing {

// Seeded test data, the same with every standard library.
class Random {
 public:
  explicit Random(uint32_t seed) : engine_(seed) {}

  // Both ends included.
  int64_t integer(int64_t lowest, int64_t highest);
  float real(float lowest, float highest);
  bool chance(float probability) { return real(0, 1) < probability; }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }

  Permutation permutation(size_t rank);

  // Int8 or Int16, spanning a few units. Int8 zero points are often at an end of the range.
  TensorType activation_type(Shape shape, DType dtype = DType::Int8);
  // Codes over the whole range of the type; floats in [-1, 1]; indices in [-100, 100].
  Array array(const TensorType& type);
  Array floats(Shape shape) { return array({DType::Float32, std::move(shape)}); }
  Array activations(Shape shape, DType dtype = DType::Int8) {
    return array(activation_type(std::move(shape), dtype));
  }

 private:
  std::mt19937 engine_;
};

}  // namespace thimble::testing
