#pragma once

// A plan is a sequence of stages. A stage is one task, or a chain of them that runs row by row:
// each tensor made and used up inside it then lives in a line buffer that holds only the rows still
// needed. When a line buffer's oldest rows are done with, the rest slide to its start. That copy
// costs a few percent, and in return every kernel sees plain contiguous rows.

#include <vector>

#include "compiler/memory/tasks.h"

namespace thimble {

// The tasks [begin, end); its tallest tensor advances `chunk` rows at a time.
struct StageSpan {
  int begin = 0;
  int end = 0;
  int64_t chunk = 1;
};

// A line buffer or scratch. The stage goes through its tasks in rounds, and this is in use from
// task `first` to task `last` of each.
struct LocalBuffer {
  int storage = 0;
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct Stage {
  std::vector<LocalBuffer> locals;
  std::vector<Overlap> overlaps;
  double extra_cycles = 0;  // over those of one call a task
  // Addresses are not final: `index` is a storage, and `offset` lies within it.
  std::vector<Step> steps;
};

// Whether the last task of the span can stream with those before it.
bool can_extend(const TaskList& list, const StageSpan& span);

// Each task of the span must be able to extend it.
Stage build_stage(const TaskList& list, const std::vector<Lifetime>& lives, const StageSpan& span,
                  bool with_steps);

}  // namespace thimble
