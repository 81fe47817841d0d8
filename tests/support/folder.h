#pragma once

#include <vector>

#include "compiler/data/files.h"
#include "compiler/emit/program.h"
#include "simulator/simulator.h"

namespace thimble::testing {

// Holds these files. If THIMBLE_KEEP is set, a copy stays behind, with ".kept" added to its name.
class TestFolder : public TemporaryFolder {
 public:
  explicit TestFolder(const Files& files = {});
};

// Emits the program, builds it with warnings as errors and runs it on its target.
std::vector<Sample> run_program(const Program& program, const std::vector<Sample>& samples,
                                SimulatorOptions options = {});

}  // namespace thimble::testing
