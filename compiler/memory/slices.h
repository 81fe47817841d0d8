#pragma once

#include "compiler/memory/plan.h"
#include "compiler/memory/problem.h"

namespace thimble {

// The cycles of the shortest piece that a call can be cut into.
double shortest_slice(const Access& access);

// Cuts each step into pieces of about `cycles` at most, as far as its kernel can work on a range of
// rows. Accesses keep their order, so no address changes.
void slice_steps(const MemoryProblem& problem, int64_t cycles, Plan& plan);

}  // namespace thimble
