#pragma once

// What every kernel shares. compiler/lower/kernel.h states the contract that they keep.

#include <stddef.h>
#include <stdint.h>

namespace thimble {

// The half-open range [begin, end), never empty.
struct Rows {
  int32_t begin;
  int32_t end;
};

template <typename T>
constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
constexpr T max(T a, T b) {
  return a < b ? b : a;
}

template <typename T>
constexpr T clamp(T value, T lowest, T highest) {
  return min(max(value, lowest), highest);
}

}  // namespace thimble
