#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace thimble {

// How the schedulers tell instructions apart.
inline bool has_prefix(std::string_view instruction,
                       std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes,
                             [&](auto prefix) { return instruction.starts_with(prefix); });
}

}  // namespace thimble
