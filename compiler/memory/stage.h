#pragma once

// A plan is a sequence of stages. A stage is one task, or a chain of them that runs row by row:
// each tensor made and used up inside it then lives in a line buffer that holds only the rows still
// needed. When a line buffer's oldest rows are done with, the rest slide to its start. That copy
// costs a few percent, and in return every kernel sees plain contiguous rows.
//
// If a chunk is about a row of each task or more, the chain runs in lockstep: each task has one
// call a round, of just the rows that its readers need. Such a stage may also park the rows that
// outlast a round in a smaller buffer. That is two copies for one, but the line buffers then share
// their bytes, so calls of several rows need no more of them than calls of one.

#include <vector>

#include "compiler/memory/tasks.h"

namespace thimble {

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

bool runs_in_lockstep(const TaskList& list, const StageSpan& span);

// Each task of the span must be able to extend it.
Stage build_stage(const TaskList& list, const std::vector<Lifetime>& lives, const StageSpan& span,
                  bool with_steps);

}  // namespace thimble
