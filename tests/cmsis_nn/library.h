#pragma once

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>

#include "simulator/simulator.h"

namespace thimble::testing {

inline SimulatorOptions with_cmsis_nn_double() {
  return {.flags = {"-O1", "-isystem", "/usr/include/gemmlowp"},
          .include_folders = {std::filesystem::absolute("tests/cmsis_nn/double")}};
}

// THIMBLE_CMSIS_NN names a folder with the library's headers in include/, and a build of it for
// each target, such as cortex-m4.a.
inline std::optional<SimulatorOptions> with_real_cmsis_nn(const std::string& target) {
  const char* setting = std::getenv("THIMBLE_CMSIS_NN");
  if (setting == nullptr || *setting == 0) return std::nullopt;
  const std::filesystem::path folder = std::filesystem::absolute(setting);
  return SimulatorOptions{.include_folders = {folder / "include"},
                          .libraries = {folder / (target + ".a")}};
}

}  // namespace thimble::testing
