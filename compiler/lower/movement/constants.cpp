#include "compiler/lower/movement/constants.h"

#include <cstdlib>

#include "compiler/lower/immediates.h"

namespace thimble::movement {

void load_constant(Assembly& a, std::string_view target, int64_t value, bool thumb2) {
  if (thumb2) return set_constant(a, target, value);
  const int64_t magnitude = std::abs(value);
  int shift = 24;
  while (shift > 0 && magnitude >> shift == 0) shift -= 8;
  a("movs {}, #{}", target, magnitude >> shift);
  for (shift -= 8; shift >= 0; shift -= 8) {
    a("lsls {0}, {0}, #8", target);
    if (const int64_t byte = (magnitude >> shift) & 0xFF) a("adds {}, #{}", target, byte);
  }
  if (value < 0) a("rsbs {0}, {0}, #0", target);
}

bool is_add_immediate(int64_t value, bool thumb2) {
  return std::abs(value) < (thumb2 ? 4096 : 256);
}

void add_constant(Assembly& a, std::string_view target, int64_t value, std::string_view spare,
                  bool thumb2) {
  if (value == 0) return;
  const std::string_view operation = value < 0 ? "sub" : "add";
  if (std::abs(value) < 256) {
    a("{}s {}, #{}", operation, target, std::abs(value));
  } else if (is_add_immediate(value, thumb2)) {
    a("{0}w {1}, {1}, #{2}", operation, target, std::abs(value));
  } else {
    load_constant(a, spare, value, thumb2);
    a("add {}, {}", target, spare);
  }
}

}  // namespace thimble::movement
