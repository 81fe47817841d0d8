#include "simulator/machine.h"

#include <algorithm>
#include <array>

#include "compiler/ir/error.h"

namespace thimble {
namespace {

// QEMU's only Cortex-M0 has 16 KiB of RAM, so Armv6-M code runs on the M3.
constexpr Machine kM3{"mps2-an385", 0, 0x400, 0x20000000, 0x21000000, 16};
constexpr Machine kM4{"mps2-an386", 0, 0x400, 0x20000000, 0x21000000, 16};
constexpr Machine kM7{"mps2-an500", 0, 0x400, 0x20000000, 0x60000000, 16};
constexpr Machine kM33{"mps2-an505", 0x10000000, 0x10000400, 0x38000000, 0x80000000, 16};
constexpr Machine kM55{"mps3-an547", 0, 0x60000000, 0x20000000, 0x60200000, 254};

constexpr std::array<Core, 10> kCores{{
    {"cortex-m0", "cortex-m0", "soft", kM3},
    {"cortex-m0plus", "cortex-m0plus", "soft", kM3},
    {"cortex-m3", "cortex-m3", "soft", kM3},
    {"cortex-m23", "cortex-m23", "soft", kM33},
    {"cortex-m4", "cortex-m4", "hard", kM4},
    {"cortex-m7", "cortex-m7", "hard", kM7},
    {"cortex-m33", "cortex-m33", "hard", kM33},
    {"cortex-m35p", "cortex-m35p", "hard", kM33},
    {"cortex-m55", "cortex-m55", "hard", kM55},
    {"cortex-m85", "cortex-m55", "hard", kM55},
}};

}  // namespace

std::string Machine::linker_regions() const {
  return fmt::format(R"(MEMORY {{
  VECTORS : ORIGIN = {:#x}, LENGTH = 1K
  CODE : ORIGIN = {:#x}, LENGTH = 2M
  STACK : ORIGIN = {:#x}, LENGTH = 128K
  BULK : ORIGIN = {:#x}, LENGTH = {}M
}}
)",
                     vectors, code, stack, bulk, bulk_mebibytes);
}

const Core* find_core(std::string_view target) {
  if (target == "host") return nullptr;
  const auto core = std::ranges::find(kCores, target, &Core::target);
  if (core == kCores.end()) user_error("the simulator has no machine for '{}'", target);
  return &*core;
}

}  // namespace thimble
