#pragma once

#include <fmt/core.h>

#include <string>

#include "compiler/ir/type.h"

namespace thimble::lanes {

// The largest offset of a vector load or store, in elements.
inline constexpr int64_t kVectorReach = 127;

// The mnemonics that move elements of `dtype` to and from lanes that are at least as wide.
inline std::string vector_load(DType dtype, int lane_bits) {
  const bool extends_sign = dtype != DType::Bool && 8 * byte_size(dtype) < lane_bits;
  return fmt::format("vldr{}.{}{}", "bhw"[byte_size(dtype) / 2], extends_sign ? 's' : 'u',
                     lane_bits);
}

inline std::string vector_store(DType dtype, int lane_bits) {
  return fmt::format("vstr{}.{}", "bhw"[byte_size(dtype) / 2], lane_bits);
}

}  // namespace thimble::lanes
