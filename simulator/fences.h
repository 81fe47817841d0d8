#pragma once

// The host's side of board/fence_plugin.c.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "simulator/toolchain.h"

namespace thimble {

// Forbidden bytes on each side of the model's memory, after each of its tables, and within its
// arena.
class Fences {
 public:
  // Statements for the linker script, which leave a gap after each table compiled so far.
  static std::string gaps_between_tables(const Toolchain& toolchain);

  // Of an image that was linked with those.
  Fences(const Toolchain& toolchain, const std::string& image, const std::vector<Fence>& in_arena);

  // The text of fences.txt.
  std::string listing(const Machine& machine) const;
  // From the text of breach.txt.
  std::string explain(const std::string& breach) const;

 private:
  std::vector<Fence> fences_;  // with addresses, not offsets
  std::map<int64_t, std::string> functions_;
  int64_t text_start_ = 0;
};

}  // namespace thimble
