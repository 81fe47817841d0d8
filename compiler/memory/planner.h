#pragma once

#include "compiler/memory/plan.h"
#include "compiler/memory/problem.h"

namespace thimble {

// Without a limit, each layer runs once, in the order and with the overlaps that need the least
// arena. With one, this is the fastest plan found that fits or, if none does, the smallest.
Plan plan_memory(const MemoryProblem& problem);

// For other kernels of the same graph: the order and the stages of `model`, laid out anew without a
// search. Nothing if those kernels cannot run so.
std::optional<Plan> plan_alike(const MemoryProblem& problem, const Plan& model);

// Likewise, but only scratch moves: so up to Moment::most_scratch() fits for sure. Each new kernel
// must take the same operands, and run where they lie.
Plan plan_around(const MemoryProblem& problem, const Plan& model);

// For a plan that is over the limit, raises a UserError that gives its arena and what sets it.
void check_limit(const MemoryProblem& problem, const Plan& smallest);

// Runs the plan on paper, following every byte, and raises an InternalError if one is overwritten
// before its last read, misaligned or out of bounds. It shares no logic with the planner.
void check_plan(const MemoryProblem& problem, const Plan& plan);

}  // namespace thimble
