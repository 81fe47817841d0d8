#pragma once

#include <optional>

#include "compiler/ir/op.h"

namespace thimble {

// The window of an input that is broadcast to the output: row for row, if it has the output's rows.
inline std::optional<RowWindow> broadcast_window(const Shape& input, const Shape& output) {
  const bool aligned = std::ssize(input) - row_axis(input) == std::ssize(output) - row_axis(output);
  if (aligned && row_count(input) == row_count(output)) return RowWindow{};
  return std::nullopt;
}

// The window of an operator that mixes only the elements along `axis` and the axes after it.
inline std::optional<RowWindow> window_before_axis(const Shape& input, int axis) {
  if (row_axis(input) < axis) return RowWindow{};
  return std::nullopt;
}

}  // namespace thimble
