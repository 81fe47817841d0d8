#include "compiler/lower/matrix/thumb/filters.h"

#include <algorithm>

namespace thimble::thumb {
namespace {

std::optional<int32_t> constant_output(const Convolution& conv, int64_t channel) {
  const Multiplier& multiplier = conv.multipliers[channel];
  const bool wide = conv.dtype == DType::Int16;
  if (!wide && conv.sum_bound(channel) > (INT32_MAX >> std::max(multiplier.exponent, 0))) {
    return std::nullopt;  // the sum may wrap, so its ends say nothing
  }
  const int64_t below = lowest_value(conv.dtype) - conv.input_zero_point;
  const int64_t above = highest_value(conv.dtype) - conv.input_zero_point;
  int64_t least = conv.bias[channel];
  int64_t most = least;
  for (const int8_t weight : conv.filter(channel)) {
    least += weight * (weight > 0 ? below : above);
    most += weight * (weight > 0 ? above : below);
  }
  const auto output = [&](int64_t sum) {
    const int64_t scaled =
        wide ? multiplier.apply_wide(sum) : multiplier.apply(static_cast<int32_t>(sum));
    return static_cast<int32_t>(std::clamp<int64_t>(scaled + conv.output_zero_point,
                                                    conv.clamp.lowest, conv.clamp.highest));
  };
  return output(least) == output(most) ? std::optional(output(least)) : std::nullopt;
}

}  // namespace

bool Filters::per_tensor() const {
  return std::ranges::all_of(channels, [&](const Filter& filter) {
    return !filter.constant && filter.multiplier == channels[0].multiplier;
  });
}

int64_t Filters::bound() const {
  return std::ranges::max_element(channels, {}, &Filter::bound)->bound;
}

Filters filters_of(const Convolution& conv) {
  Filters filters{conv.dtype, conv.output_zero_point, conv.clamp, {}};
  for (int64_t channel = 0; channel < conv.output_channels; ++channel) {
    const std::span<const int8_t> weights = conv.filter(channel);
    filters.channels.push_back({.weights = {weights.begin(), weights.end()},
                                .bias = conv.folded_bias(channel),
                                .bound = conv.sum_bound(channel),
                                .multiplier = conv.multipliers[channel]});
  }
  if (filters.per_tensor()) return filters;
  for (int64_t channel = 0; channel < conv.output_channels; ++channel) {
    if (const auto constant = constant_output(conv, channel)) {
      filters.channels[channel] = {.weights = std::vector<int8_t>(conv.depth()),
                                   .constant = constant};
    }
  }
  return filters;
}

}  // namespace thimble::thumb
