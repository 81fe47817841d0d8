#include "compiler/lower/immediates.h"

#include <fmt/core.h>

#include <bit>
#include <cstdlib>

namespace thimble {

Lines set_constant(std::string_view to, int64_t value) {
  const auto word = static_cast<uint32_t>(value);
  if (~word <= 0xFF) return {fmt::format("mvn {}, #{}", to, ~word)};
  Lines lines{fmt::format("movw {}, #{}", to, word & 0xFFFF)};
  if (word > 0xFFFF) lines.push_back(fmt::format("movt {}, #{}", to, word >> 16));
  return lines;
}

Lines add_constant(std::string_view to, std::string_view from, int64_t value) {
  if (value == 0 && to != from) return {fmt::format("mov {}, {}", to, from)};
  Lines lines;
  // An immediate is 12 bits, or any 8 adjacent ones.
  for (auto left = static_cast<uint64_t>(std::abs(value)); left != 0; from = to) {
    const uint64_t part =
        left < 4096 ? left : left & (uint64_t{0xFF} << (std::bit_width(left) - 8));
    lines.push_back(fmt::format("{} {}, {}, #{}", value < 0 ? "sub" : "add", to, from, part));
    left -= part;
  }
  return lines;
}

}  // namespace thimble
