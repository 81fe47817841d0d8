#pragma once

#include <algorithm>
#include <limits>
#include <string>

#include "compiler/ir/type.h"

namespace thimble {

struct CodeRange {
  int32_t lowest = 0;
  int32_t highest = 0;
};

// An activation (ReLU, ReLU6, hardtanh) fused into the operator before it.
struct Clamp {
  float min = -std::numeric_limits<float>::infinity();
  float max = std::numeric_limits<float>::infinity();

  float operator()(float value) const { return std::min(std::max(value, min), max); }
  // This clamp and then `next`, as one.
  Clamp then(const Clamp& next) const { return {next(min), next(max)}; }
  CodeRange codes(const TensorType& output) const {
    return {output.quantize(min), output.quantize(max)};
  }
  bool operator==(const Clamp&) const = default;
};

// " clamp=[0, 6]", or nothing if it changes no value.
std::string to_string(const Clamp& clamp);

}  // namespace thimble
