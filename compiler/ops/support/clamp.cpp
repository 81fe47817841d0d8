#include "compiler/ops/support/clamp.h"

#include <fmt/core.h>

namespace thimble {

std::string to_string(const Clamp& clamp) {
  return clamp == Clamp{} ? "" : fmt::format(" clamp=[{}, {}]", clamp.min, clamp.max);
}

}  // namespace thimble
