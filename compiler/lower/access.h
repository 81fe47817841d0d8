#pragma once

#include "compiler/lower/select.h"
#include "compiler/memory/problem.h"

namespace thimble {

// The kernel's contract (kernel.h), restated for the memory planner.
Access describe_access(const Graph& graph, int node, const Kernel& kernel);

// Likewise for every node, views and joins too.
std::vector<NodeAccess> describe_accesses(const Graph& graph,
                                          const std::vector<std::optional<Choice>>& choices);

}  // namespace thimble
