#include "compiler/ops/support/pieces.h"

#include <algorithm>
#include <cmath>

namespace thimble {
namespace {

constexpr int kSlopeBits = 15;

// The slope of the longest piece that starts at results[0], and its length.
std::pair<int32_t, size_t> longest_piece(std::span<const int64_t> results, DType dtype) {
  const int64_t tolerance = dtype == DType::Int8 ? 0 : 1;
  double least = INT32_MIN;
  double most = INT32_MAX;
  double slope = 0;
  size_t length = 1;
  for (; length < results.size(); ++length) {
    const auto slope_to = [&](int64_t code, double fraction) {
      return std::ldexp(static_cast<double>(code - results[0]) + fraction, kSlopeBits) /
             static_cast<double>(length);
    };
    // Each result narrows the slopes that round to near it.
    const int64_t result = results[length];
    const int64_t lowest = std::max(result - tolerance, lowest_value(dtype));
    const int64_t highest = std::min(result + tolerance, highest_value(dtype));
    least = std::max(least, std::ceil(slope_to(lowest, -0.5)));
    most = std::min(most, std::ceil(slope_to(highest, 0.5)) - 1);
    if (least > most) break;
    // The nearest to the chord, so that a level stretch stays exact.
    slope = std::clamp(std::round(slope_to(result, 0)), least, most);
  }
  return {static_cast<int32_t>(slope), length};
}

}  // namespace

std::vector<Piece> fit_pieces(std::span<const int64_t> results, DType dtype) {
  std::vector<Piece> pieces;
  for (size_t at = 0; at < results.size();) {
    const auto [slope, length] = longest_piece(results.subspan(at), dtype);
    pieces.push_back({static_cast<int16_t>(static_cast<int64_t>(at) + INT16_MIN),
                      static_cast<int16_t>(results[at]), slope});
    at += length;
  }
  return pieces;
}

int64_t evaluate_pieces(std::span<const Piece> pieces, int64_t code) {
  const Piece& piece = *std::prev(std::ranges::upper_bound(pieces, code, {}, &Piece::first));
  const int64_t rise = (code - piece.first) * piece.slope;
  return piece.value + ((rise + (1 << (kSlopeBits - 1))) >> kSlopeBits);
}

}  // namespace thimble
