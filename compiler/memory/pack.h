#pragma once

#include <cstdint>
#include <vector>

#include "compiler/memory/tasks.h"

namespace thimble {

// Bytes that are in use from time `first` to time `last`, both included.
struct Block {
  int64_t bytes = 0;
  int64_t alignment = 1;
  int first = 0;
  int last = 0;
};

struct Packing {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// No packing is smaller than the most that is live at one time, less what overlaps can save.
// An Overlap's `input` and `output` are blocks here.
int64_t packing_bound(const std::vector<Block>& blocks, const std::vector<Overlap>& overlaps);

// Places the blocks so that those in use together share no byte, but as `overlaps` allow.
Packing pack(const std::vector<Block>& blocks, const std::vector<Overlap>& overlaps);

}  // namespace thimble
