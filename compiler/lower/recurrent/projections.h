#pragma once

// The matrix-vector products of a recurrent layer, packed for each instruction set.

#include <string_view>
#include <vector>

#include "compiler/lower/kernel.h"

namespace thimble {

// Routines work on this many rows at a time, so each gate is padded to a multiple of it.
inline constexpr int64_t kRecurrentRowGroup = 4;

// Rows of int8 weights, each with its multiplier.
struct GateRows {
  int64_t depth = 0;
  int shift = 0;
  std::vector<int8_t> weights;
  std::vector<int32_t> multipliers;
  int64_t vector_reach = 0;  // no element of the vector has a larger magnitude

  int64_t rows() const { return std::ssize(multipliers); }
  // Zero past the depth.
  int8_t at(int64_t row, int64_t column) const {
    return column < depth ? weights[row * depth + column] : int8_t{0};
  }
  // Whether a sum can exceed 32 bits when it is shifted.
  bool can_saturate() const;
};

struct PackedProjection {
  Fields params;
  double cycles = 0;
};

// The struct under device/ that `params` fills.
std::string_view projection_type(InstructionSet set);

// The DSP form takes only rows that cannot saturate.
PackedProjection pack_projection(const GateRows& rows, InstructionSet set);

}  // namespace thimble
