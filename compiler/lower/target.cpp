#include "compiler/lower/target.h"

#include <fmt/format.h>

#include <array>
#include <vector>

#include "compiler/ir/error.h"

namespace thimble {

std::string_view to_string(InstructionSet set) {
  static constexpr std::array kNames{"portable", "Armv6-M", "DSP", "Helium"};
  return kNames.at(static_cast<size_t>(set));
}

std::span<const Target> all_targets() {
  using enum InstructionSet;
  static constexpr std::array<Target, 11> kTargets{{
      {"cortex-m0", Armv6M},
      {"cortex-m0plus", Armv6M},
      {"cortex-m3", Armv6M},
      {"cortex-m23", Armv6M},
      {"cortex-m4", Dsp},
      {"cortex-m7", Dsp},
      {"cortex-m33", Dsp},
      {"cortex-m35p", Dsp},
      {"cortex-m55", Helium},
      {"cortex-m85", Helium},
      {"host", Portable},
  }};
  return kTargets;
}

const Target& find_target(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Target& target : all_targets()) {
    if (target.name == name) return target;
    names.push_back(target.name);
  }
  user_error("unknown target '{}'; choose one of {}", name, fmt::join(names, ", "));
}

}  // namespace thimble
