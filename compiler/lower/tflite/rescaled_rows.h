#pragma once

// The matrix-vector products of SVDF and the quantized LSTM, packed for each instruction set.

#include <array>
#include <string>
#include <vector>

#include "compiler/lower/kernel.h"
#include "compiler/ops/support/multiplier.h"

namespace thimble {

struct RescaledRows {
  static constexpr int64_t kGroup = 4;

  TensorType vector;
  Array weights;              // int8 [rows, depth]
  std::vector<int64_t> bias;  // with the vector's zero point folded in
  std::array<Multiplier, kGroup> multipliers;
};

struct PackedRows {
  std::string type;  // under device/
  Fields params;
  int64_t scratch_bytes = 0;
  double cycles = 0;
};

// The rows are padded to whole groups. Only the portable form takes an int16 vector.
PackedRows pack_rescaled_rows(const RescaledRows& rows, InstructionSet set);

}  // namespace thimble
