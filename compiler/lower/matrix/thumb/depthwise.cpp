#include "compiler/lower/matrix/thumb/depthwise.h"

#include <algorithm>
#include <bit>

#include "compiler/lower/matrix/thumb/column.h"
#include "compiler/lower/matrix/thumb/staging.h"
#include "compiler/machine/compiled.h"

namespace thimble::thumb {
namespace {

// The routines are unrolled over the window, and keep its rows on the stack.
constexpr int64_t kMostTaps = 128;
constexpr int64_t kMostWindowRows = 15;
constexpr size_t kMostStretches = 8;

constexpr int64_t kSmallScratch = 2048;

std::vector<bool> padded_taps(const std::vector<int64_t>& columns) {
  std::vector<bool> padded;
  for (const int64_t column : columns) padded.push_back(column < 0);
  return padded;
}

RowPattern row_pattern(const WindowAxis& axis, int64_t input, int64_t output, int64_t pixels) {
  RowPattern pattern;
  for (int64_t x = 0; x < output && pattern.size() <= kMostStretches; x += pixels) {
    Stretch next{.first_column = std::clamp<int64_t>(axis.tap(x, 0), 0, input - 1)};
    for (int64_t pixel = x; pixel < std::min(x + pixels, output); ++pixel) {
      std::vector<int64_t>& columns = next.columns.emplace_back();
      for (int64_t k = 0; k < axis.size; ++k) {
        const int64_t column = axis.tap(pixel, k);
        columns.push_back(column >= 0 && column < input ? column - next.first_column : -1);
      }
    }
    Stretch* last = pattern.empty() ? nullptr : &pattern.back();
    if (last && last->columns == next.columns &&
        last->first_column + last->repeats * pixels * axis.stride == next.first_column) {
      ++last->repeats;
    } else {
      pattern.push_back(std::move(next));
    }
  }
  int64_t column = 0;
  for (size_t i = 0; i < pattern.size(); ++i) {
    Stretch& stretch = pattern[i];
    stretch.lead_in = stretch.first_column - column;
    if (stretch.repeats > 1) {
      stretch.advance = pixels * axis.stride;
    } else if (i + 1 < pattern.size()) {
      stretch.advance = pattern[i + 1].first_column - stretch.first_column;
    }
    column = stretch.first_column + stretch.repeats * stretch.advance.value_or(0);
  }
  return pattern;
}

std::optional<Refusal> depthwise_obstacle(const ConvShape& conv) {
  if (!conv.is_depthwise()) return Refusal{"needs a group for each input channel"};
  if (!conv.offsets_fit()) return offsets_too_far();
  if (conv.window.taps() > kMostTaps || conv.window.y.size > kMostWindowRows) {
    return Refusal{fmt::format("needs at most {} taps in {} rows", kMostTaps, kMostWindowRows)};
  }
  // The count of ChannelDivision must fit a register.
  if (conv.input_channels > (int64_t{INT32_MAX} >> ChannelDivision(conv).shift) &&
      conv.output_channels != conv.input_channels) {
    return Refusal{"needs fewer channels at this depth multiplier"};
  }
  return std::nullopt;
}

Refusal no_group_fits() { return {"needs narrower side padding, or sums that fit 32 bits"}; }

}  // namespace

EdgeBiases::EdgeBiases(const std::vector<RowPattern>& patterns) {
  for (const RowPattern& pattern : patterns) {
    for (const Stretch& stretch : pattern) {
      for (const auto& columns : stretch.columns)
        indices_.try_emplace(padded_taps(columns), size());
    }
  }
}

int64_t EdgeBiases::index(const std::vector<int64_t>& columns) const {
  return indices_.at(padded_taps(columns));
}

std::vector<int32_t> EdgeBiases::corrections(const Filter& filter, int32_t input_zero_point) const {
  std::vector<int32_t> result(indices_.size());
  for (const auto& [padded, index] : indices_) {
    for (size_t tap = 0; tap < filter.weights.size(); ++tap) {
      if (padded[tap % padded.size()]) result[index] += input_zero_point * filter.weights[tap];
    }
  }
  return result;
}

ChannelDivision::ChannelDivision(const ConvShape& conv) {
  const int64_t multiplier = conv.output_channels / conv.input_channels;
  shift = std::bit_width(static_cast<uint64_t>(conv.output_channels * multiplier));
  step = ceil_div(int64_t{1} << shift, multiplier);
}

Lowering lower_depthwise(const Layer& layer, int64_t most_pixels, const DepthwiseWriter& writer) {
  if (auto obstacle = depthwise_obstacle(ConvShape(layer))) return *obstacle;
  const Convolution conv(layer);
  const Filters filters = filters_of(conv);
  const WindowAxis& y = conv.window.y;
  const int64_t bytes = byte_size(conv.dtype);
  const PatternWriter write = writer(layer.target, conv, filters);
  const int64_t sizes = write ? std::min(most_pixels, conv.output_width) : 0;
  return candidates(layer, sizes, no_group_fits(), [&](int variant) -> std::optional<Kernel> {
    const int64_t pixels = variant + 1;
    const RowPattern pattern =
        row_pattern(conv.window.x, conv.input_width, conv.output_width, pixels);
    if (pattern.size() > kMostStretches) return std::nullopt;
    int64_t reach = 1;
    for (const Stretch& stretch : pattern) {
      for (const auto& columns : stretch.columns) {
        reach = std::max(reach, std::ranges::max(columns) + 1);
      }
    }
    const int64_t padding_words = y.padded() ? ceil_div(reach * conv.input_channels * bytes, 4) : 0;
    const auto code = write({pattern});
    if (!code) return std::nullopt;
    const double row_cycles =
        code->routines[0].cycles() + machine::glue_cycles(layer.target, 14 + 13 * y.size);
    Kernel kernel{.header = "armv6m/depthwise.h",
                  .function = "armv6m::depthwise",
                  .params_type = "armv6m::Depthwise",
                  .params = {{"input_height", conv.input_height},
                             {"size", y.size},
                             {"stride", y.stride},
                             {"dilation", y.dilation},
                             {"pad", y.pad_before},
                             {"input_row_bytes", conv.input_width * conv.input_channels * bytes},
                             {"output_row_bytes", conv.output_width * conv.output_channels * bytes},
                             {"padding_words", padding_words},
                             {"padding_word", padding_word(conv)},
                             {"row", code->routines[0]}},
                  .scratch_bytes = 8 * y.size + 4 * padding_words,
                  .rows = RowMode::Output,
                  .per_image = true,
                  .rows_per_pass = 1,
                  .cycles = conv.output_height * row_cycles +
                            machine::glue_cycles(layer.target, 40 + 3 * padding_words)};
    // Each stretch has a loop of its own.
    const int64_t code_bytes = code->routines[0].bytes,
                  loop_bytes = code_bytes / std::ssize(pattern);
    const int64_t groups = conv.output_height * ceil_div(conv.output_width, pixels);
    kernel.stalls = conv.output_height * refetch_stalls(layer.target, code_bytes) +
                    groups * conv.output_channels * refetch_stalls(layer.target, loop_bytes);
    add_lookup(kernel, layer.target, lookup_table(conv));
    add_table(kernel, layer, code->weights, groups);
    return for_all_images(layer, std::move(kernel));
  });
}

Lowering lower_depthwise_1d(const Layer& layer, int64_t most_pixels,
                            const DepthwiseWriter& writer) {
  if (!is_column(ConvShape(layer))) return Refusal{"needs a one-dimensional layer"};
  const Convolution conv = as_row(Convolution(layer));
  if (auto obstacle = depthwise_obstacle(conv)) return *obstacle;
  const WindowAxis& axis = conv.window.x;
  const int64_t pixel_bytes = conv.input_channels * byte_size(conv.dtype);
  if (axis.dilation > 1 && axis.padded() &&
      axis.span() * pixel_bytes > std::max(kSmallScratch, conv.input_width * pixel_bytes / 2)) {
    return Refusal{"needs a smaller dilation, or no padding"};
  }
  const Filters filters = filters_of(conv);
  const WindowAxis unpadded{axis.size, axis.stride, axis.dilation};
  const PatternWriter write = writer(layer.target, conv, filters);
  const int64_t sizes = write ? std::min(most_pixels, conv.output_width) : 0;
  return candidates(layer, sizes, no_group_fits(), [&](int variant) -> std::optional<Kernel> {
    const int64_t pixels = variant + 1;
    const int64_t reach = (pixels - 1) * axis.stride + axis.span();
    const std::vector<RowPattern> patterns = {row_pattern(unpadded, reach, pixels, pixels),
                                              row_pattern(unpadded, reach, 1, 1)};
    const int64_t groups = conv.output_width / pixels;
    const int64_t singles = conv.output_width % pixels;
    const int64_t edges = ceil_div(axis.pad_before, pixels * axis.stride) +
                          ceil_div(axis.pad_after, pixels * axis.stride);
    const auto code = write(patterns);
    if (!code) return std::nullopt;
    const double glue = machine::glue_cycles(layer.target, 32);
    const double group = glue + code->routines[0].cycles();
    const double single = glue + code->routines[1].cycles();
    Kernel kernel{
        .header = "armv6m/depthwise.h",
        .function = "armv6m::depthwise1d",
        .params_type = "armv6m::Depthwise1d",
        .params = {{"input_length", conv.input_width},
                   {"span", axis.span()},
                   {"stride", axis.stride},
                   {"pad", axis.pad_before},
                   {"input_pixel_bytes", pixel_bytes},
                   {"output_pixel_bytes", conv.output_channels * byte_size(conv.dtype)},
                   {"padding_word", padding_word(conv)},
                   {"group_pixels", pixels},
                   {"group", code->routines[0]},
                   {"single", code->routines[1]}},
        .scratch_bytes = axis.padded() ? round_up(reach * pixel_bytes + 3, 4) : 0,
        .rows = RowMode::Output,
        .per_image = true,
        .rows_per_pass = pixels,
        .cycles = groups * group + singles * single +
                  edges * machine::glue_cycles(layer.target, 50 + 1.5 * reach * pixel_bytes),
        .cycles_per_call = glue + single - group / pixels};
    const int64_t loop_bytes = code->routines[0].bytes;
    kernel.stalls = groups * conv.output_channels * refetch_stalls(layer.target, loop_bytes);
    add_lookup(kernel, layer.target, lookup_table(conv));
    add_table(kernel, layer, code->weights, groups + singles);
    return for_all_images(layer, std::move(kernel));
  });
}

}  // namespace thimble::thumb
