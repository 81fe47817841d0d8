#pragma once

// The routines of recurrent layers of every kind.

#include "compiler/lower/kernel.h"

namespace thimble {

// Routines work on this many rows at a time.
inline constexpr int64_t kRowGroup = 4;

struct RowProducts {
  std::span<const int8_t> weights;  // by row
  int64_t depth = 0;
  // Int16, in a buffer that is padded to 16 bytes with anything. Helium takes Int8 too, unpadded.
  DType vector = DType::Int16;
  int64_t runs = 1;                      // in a run of the model
  int64_t largest_element = -INT16_MIN;  // in magnitude

  int64_t largest_sum() const;
};

struct RowSums {
  Array weights;
  Routine routine;
};

// A matrix times a vector, as a lanes::RowSums. The layer rescales the sums with a loop of its own.
// The rows are padded with zeros to whole groups. Only unsigned bytes load with an offset on
// Armv6-M, so there the weights are 128 too high, which the caller's `start` makes up for.
RowSums plan_row_sums(const RowProducts& products, const Target& target, InstructionSet set);

// A lanes::Cell: that of an LSTM, or of a GRU whose reset gate comes after the product. Its gates
// are `stride` apart.
Routine write_cell(const Layer& layer, InstructionSet set, int64_t stride);

}  // namespace thimble
