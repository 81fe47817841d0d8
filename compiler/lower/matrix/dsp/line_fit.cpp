#include "compiler/lower/matrix/dsp/line_fit.h"

#include <algorithm>
#include <vector>

namespace thimble::dsp {
namespace {

using Wide = __int128;

constexpr int64_t kWord = int64_t{1} << 32;

// The least n >= 0 for which n * step % modulus is in [low, high], by Euclid's descent.
std::optional<int64_t> first_multiple_in(int64_t step, int64_t modulus, int64_t low, int64_t high) {
  if (low == 0) return 0;
  if (step == 0) return std::nullopt;
  if (const int64_t n = ceil_div(low, step); n * step <= high) return n;
  const auto wraps = first_multiple_in(modulus % step, step, step - high % step, step - low % step);
  if (!wraps) return std::nullopt;
  return static_cast<int64_t>((Wide{*wraps} * modulus + low + step - 1) / step);
}

// Finds an offset and an addend for which offset * multiplier + addend * 2^32 is in [low, high].
std::optional<FittedLine> split_intercept(int64_t multiplier, Wide low, Wide high, int64_t reach) {
  const auto start = static_cast<int64_t>(low & (kWord - 1));
  const auto offset =
      start + (high - low) >= kWord
          ? 0
          : first_multiple_in(multiplier, kWord, start, start + static_cast<int64_t>(high - low));
  if (!offset || reach + *offset > INT32_MAX) return std::nullopt;
  const Wide addend = (low - Wide{*offset} * multiplier + kWord - 1) >> 32;
  const Wide room = INT32_MAX - 1 - (Wide{reach + *offset} * multiplier >> 32);
  if (addend > room || -addend > room) return std::nullopt;
  return FittedLine{static_cast<int32_t>(multiplier), static_cast<int32_t>(*offset),
                    static_cast<int32_t>(addend)};
}

}  // namespace

std::vector<Wide> step_sums(const thumb::Filters& layer, const Multiplier& factor) {
  const int shift = 31 - factor.exponent;
  const Wide rounding = (Wide{1} << (shift - 1)) + (factor.exponent < 0 ? 1 << 30 : 0);
  std::vector<Wide> sums;
  for (int32_t code = layer.clamp.lowest + 1; code <= layer.clamp.highest; ++code) {
    const Wide product = (Wide{code - layer.zero_point} << shift) - rounding;
    sums.push_back((product + factor.mantissa - 1) / factor.mantissa);
  }
  return sums;
}

std::optional<FittedLine> fit_line(const thumb::Filters& layer, const thumb::Filter& filter,
                                   LineFormat format) {
  const Wide unit = Wide{kWord} << format.shift;  // of one code
  if (filter.constant) {
    const Wide intercept = (*filter.constant - format.origin) * unit;
    return split_intercept(0, intercept, intercept, 0);
  }
  const Multiplier& factor = filter.multiplier;
  const int dropped = format.scale - format.shift - 1 - factor.exponent;
  if (factor.mantissa <= 0 || dropped < 0 || dropped > 30 ||
      filter.sums.bound() > (INT32_MAX >> std::max(format.scale, factor.exponent))) {
    return std::nullopt;
  }
  const std::vector<Wide> steps = step_sums(layer, factor);
  const int64_t reach = filter.sums.bound() << format.scale;
  const int64_t lift = format.field_bits == 0 ? 0 : -(filter.sums.least << format.scale);
  for (const int64_t nudge : {0, 1, -1, 2}) {
    const int64_t multiplier = (factor.mantissa >> dropped) + nudge;
    if (multiplier < 1 || multiplier > INT32_MAX) continue;
    const Wide slope = Wide{multiplier} << format.scale;
    // Beyond the clamp's ends any value does; these only keep the intercept finite.
    Wide low = (layer.clamp.lowest - format.origin) * unit - filter.sums.most * slope;
    Wide high = (layer.clamp.highest + 1 - format.origin) * unit - filter.sums.least * slope;
    Wide level = (layer.clamp.lowest - format.origin) * unit;
    for (const Wide step : steps) {
      level += unit;
      if (step <= filter.sums.most)
        low = std::max(low, level - std::max<Wide>(step, filter.sums.least) * slope);
      if (step > filter.sums.least) {
        high = std::min(high, level - 1 - std::min<Wide>(step - 1, filter.sums.most) * slope);
      }
    }
    if (low > high) continue;
    auto line = split_intercept(multiplier, low - Wide{lift} * multiplier,
                                high - Wide{lift} * multiplier, reach + std::abs(lift));
    if (!line) continue;
    line->offset += static_cast<int32_t>(lift);
    const int64_t most = (filter.sums.most << format.scale) + line->offset;
    if (format.field_bits == 0 || most >> format.field_bits == 0) return line;
  }
  return std::nullopt;
}

}  // namespace thimble::dsp
