#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/lower/registry.h"
#include "simulator/simulator.h"
#include "tests/support/layers.h"

namespace thimble::testing {

struct HarnessOptions {
  // Only kernels whose names start with this.
  std::string prefix;
  const KernelList* kernels = &thimble_kernels();
  SimulatorOptions simulator;
  // Each case gets one of these amounts of spare scratch, and some core's flash. With 0 it has the
  // usual budget.
  std::vector<int64_t> spare_scratch = {0};
};

// Runs each layer on every matching kernel that accepts it, all in one firmware: whole, in random
// row ranges that are given only the rows they need, in place, and at the tightest overlap that the
// kernel declares. Buffers lie between random guard bytes. Adds a test failure for any byte that
// differs from the integer reference, any stray write, and any layer that no such kernel accepts.
// Under QEMU every access is checked too, and the first that leaves the call's own buffers or
// passes the end of a table, be it a read of one byte, raises a UserError that names it. Float
// outputs may differ by 1e-4, relative or absolute. A kernel that takes a table runs every other
// int8 conv2d or linear once more, with one. Every third layer is lowered as for streaming.
void check_kernels(std::string_view target, const std::vector<TestLayer>& layers,
                   const HarnessOptions& options = {});

}  // namespace thimble::testing
