#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace thimble {

// Each runs the kernels of those before it. Armv6M is the Thumb subset that every Cortex-M has.
enum class InstructionSet : uint8_t { Portable, Armv6M, Dsp, Helium };

std::string_view to_string(InstructionSet set);

struct Target {
  std::string_view name;  // as -mcpu spells it, or "host"
  InstructionSet set = InstructionSet::Portable;
};

std::span<const Target> all_targets();

// An unknown name is the user's error.
const Target& find_target(std::string_view name);

}  // namespace thimble
