#pragma once

// The routines of recurrent layers of every kind.

#include "compiler/lower/arithmetic/lanes/loop.h"
#include "compiler/ops/support/recurrent.h"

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
// The rows are padded with zeros to whole groups.
RowSums plan_row_sums(const RowProducts& products, const Target& target, InstructionSet set);

// How the sums of a projection's rows become numbers of the cell.
struct SumScaling {
  std::vector<int32_t> multipliers;  // over 2^32
  // What makes up for the vector's zero point, if it has one: after the shift, unless that
  // saturates.
  std::vector<int32_t> corrections;
  int shift = 0;
  bool saturates = false;

  // `zero_point` is what the vector's elements still have.
  SumScaling(const recurrent::Projection& from, const RowProducts& products, int32_t zero_point);
  // Each value is asked for when it is needed, so that it takes no register before.
  using Later = std::function<lanes::Lane()>;
  lanes::Lane apply(lanes::Lanes& code, lanes::Lane sum, const Later& correction,
                    const Later& multiplier, const Later& addend) const;
};

// A lanes::Cell: that of an LSTM, or of a GRU whose reset gate comes after the product. It takes
// the sums of x and of h as they are.
struct WrittenCell {
  Routine routine;
  Array constants;
};
struct CellSide {
  const std::vector<int32_t>& bias;
  SumScaling scaling;
};
WrittenCell write_cell(const Layer& layer, InstructionSet set,
                       const std::array<CellSide, 2>& sides);

// Where such a cell finds one of a unit's `fields` values, be they sums or constants.
inline int64_t place_in_cell(InstructionSet set, int64_t fields, int64_t field, int64_t unit) {
  const int64_t lanes = set == InstructionSet::Helium ? 4 : 1;
  return (unit / lanes * fields + field) * lanes + unit % lanes;
}

}  // namespace thimble
