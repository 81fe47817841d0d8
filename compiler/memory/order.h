#pragma once

#include "compiler/memory/tasks.h"

namespace thimble {

// Reorders the tasks for the lowest peak of live bytes that a beam search finds, which is the
// lowest there is unless many branches run side by side. The given order stays unless it is beaten.
TaskList order_for_lowest_peak(TaskList list);

}  // namespace thimble
