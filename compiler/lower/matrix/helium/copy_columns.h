#pragma once

// The routine that brings input columns into a strip in scratch.

#include "compiler/machine/code.h"

namespace thimble::helium {

// One tap's share of each column of a strip.
struct Pieces {
  int64_t bytes;
  int64_t source_step;
  int64_t target_step;
  int64_t tap_step;  // in the source
  int64_t most_columns;
  double taps;  // of a call, on average
};

// Its count is of columns.
machine::Routine copy_columns(const Target& target, const Pieces& pieces);

}  // namespace thimble::helium
