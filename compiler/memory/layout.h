#pragma once

#include <vector>

#include "compiler/memory/stage.h"

namespace thimble {

// Gives every buffer of the stages an address. `fast_bytes` is the room in the fast region.
Plan lay_out(const TaskList& list, const std::vector<StageSpan>& spans, int64_t fast_bytes);

// All stays where `model` has it, but each scratch moves to its widest gap, or else to the end.
Plan lay_out_around(const TaskList& list, const Plan& model);

}  // namespace thimble
