#pragma once

// Thumb-2 for any 32-bit constant, without a literal pool and without setting flags.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace thimble {

using Lines = std::vector<std::string>;

Lines set_constant(std::string_view to, int64_t value);
// to = from + value, in as many instructions as that takes.
Lines add_constant(std::string_view to, std::string_view from, int64_t value);

// The same, written to an Assembly or anything else that takes instructions as it does.
template <typename Code>
void set_constant(Code& code, std::string_view to, int64_t value) {
  for (const std::string& line : set_constant(to, value)) code("{}", line);
}

template <typename Code>
void add_constant(Code& code, std::string_view to, std::string_view from, int64_t value) {
  for (const std::string& line : add_constant(to, from, value)) code("{}", line);
}

}  // namespace thimble
