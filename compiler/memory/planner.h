#pragma once

#include "compiler/memory/plan.h"
#include "compiler/memory/problem.h"

namespace thimble {

// Without a limit, each layer runs once, in the order and with the overlaps that need the least
// arena. With one, this is the fastest plan found that fits; if none does, a UserError gives the
// smallest arena that would do.
Plan plan_memory(const MemoryProblem& problem);

// Runs the plan on paper, following every byte, and raises an InternalError if one is overwritten
// before its last read, misaligned or out of bounds. It shares no logic with the planner.
void check_plan(const MemoryProblem& problem, const Plan& plan);

}  // namespace thimble
