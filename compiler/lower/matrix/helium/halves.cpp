#include "compiler/lower/matrix/helium/halves.h"

#include <algorithm>

namespace thimble::helium {

std::optional<Halves> Halves::fit(const thumb::Filters& filters) {
  Halves fitted;
  int& shift = fitted.shift;
  for (const thumb::Filter& filter : filters.channels) {
    if (!filter.constant) shift = std::min(shift, -filter.multiplier.exponent - 1);
  }
  if (shift < 0) return std::nullopt;
  for (const thumb::Filter& filter : filters.channels) {
    if (filter.constant) {
      fitted.channels.push_back(
          {(*filter.constant - filters.zero_point) * (4 << shift), 1 << 30, 1 << 14});
      continue;
    }
    // A half holds every code with 7 bits of fraction. With more, it must never saturate.
    const int rest = -filter.multiplier.exponent - shift;
    if (rest > 15 || (rest > 7 && filter.sums.bound() >> shift >= INT16_MAX)) return std::nullopt;
    fitted.channels.push_back(
        {filter.bias, filter.multiplier.mantissa, static_cast<int16_t>(1 << (15 - rest))});
  }
  return fitted;
}

}  // namespace thimble::helium
