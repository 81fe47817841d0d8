#include "compiler/lower/matrix/thumb/filters.h"

#include <algorithm>

namespace thimble::thumb {
namespace {

Filter filter_of(const Convolution& conv, int64_t channel) {
  const std::span<const int8_t> weights = conv.filter(channel);
  Filter filter{.weights = {weights.begin(), weights.end()},
                .bias = conv.folded_bias(channel),
                .least = conv.bias[channel],
                .most = conv.bias[channel],
                .multiplier = conv.multipliers[channel]};
  const int64_t below = lowest_value(conv.dtype) - conv.input_zero_point;
  const int64_t above = highest_value(conv.dtype) - conv.input_zero_point;
  for (const int8_t weight : weights) {
    filter.least += weight * (weight > 0 ? below : above);
    filter.most += weight * (weight > 0 ? above : below);
  }
  return filter;
}

std::optional<int32_t> constant_output(const Convolution& conv, const Filter& filter) {
  const Multiplier& multiplier = filter.multiplier;
  const bool wide = conv.dtype == DType::Int16;
  if (!wide && filter.bound() > (INT32_MAX >> std::max(multiplier.exponent, 0))) {
    return std::nullopt;  // the sum may wrap, so its ends say nothing
  }
  const auto output = [&](int64_t sum) {
    const int64_t scaled =
        wide ? multiplier.apply_wide(sum) : multiplier.apply(static_cast<int32_t>(sum));
    return static_cast<int32_t>(std::clamp<int64_t>(scaled + conv.output_zero_point,
                                                    conv.clamp.lowest, conv.clamp.highest));
  };
  const int32_t code = output(filter.least);
  return code == output(filter.most) ? std::optional(code) : std::nullopt;
}

}  // namespace

bool Filters::per_tensor() const {
  return std::ranges::all_of(channels, [&](const Filter& filter) {
    return !filter.constant && filter.multiplier == channels[0].multiplier;
  });
}

int64_t Filters::bound() const {
  return std::ranges::max_element(channels, {}, &Filter::bound)->bound();
}

Filters filters_of(const Convolution& conv) {
  Filters filters{conv.dtype, conv.output_zero_point, conv.clamp, {}};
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

}  // namespace thimble::thumb
