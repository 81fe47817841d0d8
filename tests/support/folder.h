#pragma once

#include <filesystem>
#include <vector>

#include "compiler/emit/program.h"
#include "simulator/simulator.h"

namespace thimble::testing {

// A new folder that goes with this object, unless THIMBLE_KEEP is set.
class TestFolder {
 public:
  explicit TestFolder(const Files& files = {});
  ~TestFolder();
  TestFolder(const TestFolder&) = delete;
  TestFolder& operator=(const TestFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// Emits the program, builds it with warnings as errors and runs it on its target.
std::vector<Sample> run_program(const Program& program, const std::vector<Sample>& samples,
                                SimulatorOptions options = {});

}  // namespace thimble::testing
