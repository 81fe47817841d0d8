#pragma once

#include "compiler/memory/tasks.h"

namespace thimble {

// The tasks' indices, in the order with the lowest peak of live bytes that a beam search finds,
// which is the lowest there is unless many branches run side by side. The given order stays unless
// it is beaten. The updates of state come last, and are left out.
std::vector<int> order_for_lowest_peak(const TaskList& list);

}  // namespace thimble
