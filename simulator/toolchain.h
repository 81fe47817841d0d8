#pragma once

#include <filesystem>
#include <string>

#include "simulator/machine.h"
#include "simulator/process.h"
#include "simulator/simulator.h"

namespace thimble {

// Compiles and links for one core, or for the host if there is none, in the folder `work`.
class Toolchain {
 public:
  Toolchain(const Core* core, SimulatorOptions options, std::filesystem::path work);

  // `source` is .c, .cpp or .S. The flags come after the options' own.
  void compile(const std::filesystem::path& source, const Words& flags);
  // Everything compiled so far, of which the last is the harness.
  void link(const std::string& image);

  // Runs a tool in the work folder, and returns what it printed.
  std::string run(Words words, const std::string& package) const;

 private:
  std::string run_compiler(Words words, const Words& more) const;
  Words library_headers() const;

  const Core* core_;
  SimulatorOptions options_;
  std::filesystem::path work_;
  Words gcc_;       // the program and the CPU's flags
  Words compiler_;  // likewise, for the chosen compiler
  Words objects_;
};

}  // namespace thimble
