#pragma once

#include <span>
#include <vector>

#include "compiler/memory/plan.h"

namespace thimble {

// `length` steps from `first`, run `count` times. Each time, every offset and row of a step moves
// on by as much as it does from that step to the one `length` later.
struct Loop {
  size_t first = 0;
  size_t length = 1;
  size_t count = 1;
};

// Covers the steps in order. A streamed plan has thousands of them, but they soon repeat.
std::vector<Loop> find_loops(std::span<const Step> steps);

}  // namespace thimble
