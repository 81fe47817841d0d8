#pragma once

// Estimates cycles from the cores' published timings, for memory without wait states or caches.
// docs/profile.md lists the rules.

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "simulator/instruction.h"

namespace thimble {

struct CoreTiming;

// The 8-bit multiply-accumulates that a core's multiplier can start in a cycle.
int peak_macs_per_cycle(std::string_view target);

// An in-order core that is fed instructions as they were executed.
class Pipeline {
 public:
  explicit Pipeline(std::string_view target);

  void issue(const Instruction& instruction);
  int64_t cycles() const { return next_issue_; }

 private:
  const CoreTiming& core_;
  std::optional<Instruction> last_;
  bool slot_free_ = false;  // the last instruction's cycle has room for another
  int64_t next_issue_ = 0;
  std::array<int64_t, 32> register_ready_{};
  std::array<int64_t, 8> unit_free_{};
};

}  // namespace thimble
