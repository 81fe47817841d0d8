#pragma once

// Fits device/armv6m/matmul.h to a layer, around an instruction set's own routine.

#include <functional>
#include <optional>
#include <string>

#include "compiler/lower/matrix/thumb/filters.h"

namespace thimble::thumb {

// What one call of a MatmulLines routine computes. Steps are in bytes; the streamed operand's lines
// are contiguous.
struct LinesShape {
  int64_t depth = 0;
  int64_t tiled_lines = 0;
  int64_t streamed_lines = 0;
  int64_t tiled_line_step = 0;
  int64_t tiled_depth_step = 0;
  int64_t output_tiled_step = 0;
  int64_t output_streamed_step = 0;
  int32_t tiled_zero_point = 0;
  int32_t streamed_zero_point = 0;
  Filters output;  // one channel, without weights
};

struct LinesCode {
  std::string routine;
  int64_t tile_bytes = 0;
  int64_t cycles = 0;
};

// Tries either operand as the tiled one.
Lowering lower_matmul(const Layer& layer, int64_t most_tiled_lines,
                      const std::function<std::optional<LinesCode>(const LinesShape&)>& write);

}  // namespace thimble::thumb
