#include "compiler/lower/matrix/thumb/filters.h"

#include <algorithm>

#include "compiler/ops/support/four_bits.h"

namespace thimble::thumb {
namespace {

Filter filter_of(const Convolution& conv, int64_t channel) {
  const std::span<const int8_t> weights = conv.filter(channel);
  return {.weights = {weights.begin(), weights.end()},
          .bias = conv.folded_bias(channel),
          .sums = conv.sum_range(channel),
          .multiplier = conv.multipliers[channel]};
}

std::optional<int32_t> constant_output(const Convolution& conv, const Filter& filter) {
  const Multiplier& multiplier = filter.multiplier;
  const bool wide = conv.dtype == DType::Int16;
  if (!wide && filter.sums.bound() > (INT32_MAX >> std::max(multiplier.exponent, 0))) {
    return std::nullopt;  // the sum may wrap, so its ends say nothing
  }
  const auto output = [&](int64_t sum) {
    const int64_t scaled =
        wide ? multiplier.apply_wide(sum) : multiplier.apply(static_cast<int32_t>(sum));
    return static_cast<int32_t>(std::clamp<int64_t>(scaled + conv.output_zero_point,
                                                    conv.clamp.lowest, conv.clamp.highest));
  };
  const int32_t code = output(filter.sums.least);
  return code == output(filter.sums.most) ? std::optional(code) : std::nullopt;
}

}  // namespace

bool Filters::per_tensor() const {
  return std::ranges::all_of(channels, [&](const Filter& filter) {
    return !filter.constant && filter.multiplier == channels[0].multiplier;
  });
}

int64_t Filters::bound() const {
  int64_t most = 0;
  for (const Filter& filter : channels) most = std::max(most, filter.sums.bound());
  return most;
}

bool Filters::have_four_bits() const {
  return std::ranges::all_of(channels, fits_four_bits, &Filter::weights);
}

Filters filters_of(const Convolution& conv) {
  Filters filters{conv.dtype, conv.output_zero_point, conv.clamp, {}, conv.table.has_value()};
  for (int64_t channel = 0; channel < conv.output_channels; ++channel) {
    filters.channels.push_back(filter_of(conv, channel));
  }
  if (filters.per_tensor()) return filters;
  for (Filter& filter : filters.channels) {
    if (const auto constant = constant_output(conv, filter)) {
      filter = {.weights = std::vector<int8_t>(conv.depth()), .constant = constant};
    }
  }
  return filters;
}

std::optional<Array> lookup_table(const Convolution& conv) {
  if (!conv.table) return std::nullopt;
  std::vector<int8_t> codes;
  for (int32_t code = INT8_MIN; code <= INT8_MAX; ++code) {
    const int32_t kept = std::clamp(code, conv.clamp.lowest, conv.clamp.highest);
    codes.push_back(conv.table->values<int8_t>()[kept - INT8_MIN]);
  }
  return table(codes);
}

}  // namespace thimble::thumb
