#pragma once

// How a kernel goes through its operands, in bytes and rows: all that planning needs to know of it.

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/ir/graph.h"

namespace thimble {

struct RowOperand {
  TensorId tensor = 0;
  int64_t rows = 1;
  int64_t row_bytes = 0;
  // The rows that a range of the kernel's rows touches; without one, all of them, every call.
  std::optional<RowWindow> window;

  int64_t bytes() const { return rows * row_bytes; }
  RowRange rows_for(RowRange range) const {
    return window ? window->needed_by(range, rows) : RowRange{0, rows};
  }
};

struct Access {
  int node = 0;
  // With several images, each has a call of its own, and the first input and the output describe
  // one image.
  int64_t images = 1;
  std::vector<RowOperand> inputs;  // as they are passed
  std::vector<RowOperand> outputs;
  int64_t scratch_bytes = 0;

  // What a call's range counts: output rows, or the input rows of a reduction.
  int64_t rows = 1;
  bool accumulates = false;   // it keeps its scratch, and writes its output with the last row
  int64_t rows_per_pass = 0;  // see Kernel
  bool in_place = false;
  bool updates_state = false;
  bool interleaves = false;  // it only lays its inputs side by side, as along the channels

  double cycles = 0;
  double cycles_per_call = 0;

  // The rows that are computed at a time.
  int64_t pass_rows() const { return rows_per_pass > 0 ? rows_per_pass : rows; }
};

// The output of a one-call kernel may overlap an input that is not read afterwards, if it starts at
// least this many bytes below it.
int64_t overlap_lead(const Access& access, TensorId input);

// Whether one call may write its output from `distance` bytes below the start of that input.
bool may_overlap(const Access& access, const RowOperand& input, int64_t distance);

}  // namespace thimble
