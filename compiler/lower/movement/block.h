#pragma once

// Turns a strided copy into a scalar::Block: a routine and the loops around it.

#include <optional>
#include <vector>

#include "compiler/lower/movement/lines.h"
#include "compiler/lower/value.h"

namespace thimble::movement {

struct BlockShape {
  int64_t element_bytes = 1;
  std::vector<CopyLoop> loops;  // outermost first
  // A loop that the caller runs, in stretches of `rows_per_pass`, unless the routine takes it.
  std::optional<CopyLoop> rows;
  int64_t rows_per_pass = 1;
  // Further offsets that the caller adds to an aligned pointer.
  std::vector<int64_t> offsets;
  bool fills = false;
  // Some elements may be written twice, so the loops must keep their order.
  bool ordered = false;
};

struct Block {
  Fields fields;
  double cycles = 0;        // of all the rows
  bool joins_rows = false;  // see scalar::Move
};

// The fastest arrangement of the loops. An empty block has a count of 0 and must not be run.
Block plan_block(BlockShape shape, InstructionSet set);

// A scalar::Nest. Each loop, outermost first, is a count and then a stride for each operand.
Fields nest_fields(const std::vector<std::vector<int64_t>>& loops);

// A scalar::Broadcast over `shape`, with each operand's strides by axis.
Fields broadcast_fields(const Shape& shape, const std::vector<std::vector<int64_t>>& strides);

}  // namespace thimble::movement
