#pragma once

#include "compiler/lower/kernel.h"
#include "compiler/memory/access.h"

namespace thimble {

// The kernel's contract (kernel.h), restated for the memory planner.
Access describe_access(const Graph& graph, int node, const Kernel& kernel);

}  // namespace thimble
