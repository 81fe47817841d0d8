#pragma once

// A function of 16-bit codes as straight pieces of any length, which can follow a step or a pole.

#include <cstdint>
#include <span>
#include <vector>

#include "compiler/ir/type.h"

namespace thimble {

// It lasts until the next piece's first code.
struct Piece {
  int16_t first = 0;
  int16_t value = 0;  // at `first`
  int32_t slope = 0;  // Q16.15
};

// `results` has one code of `dtype` for each input code from -32768 up. The pieces give Int8
// results exactly, and Int16 ones to within one code.
std::vector<Piece> fit_pieces(std::span<const int64_t> results, DType dtype);

int64_t evaluate_pieces(std::span<const Piece> pieces, int64_t code);

}  // namespace thimble
