#include "compiler/lower/matrix/thumb/strips.h"

#include <algorithm>

#include "compiler/lower/matrix/phases.h"
#include "compiler/lower/matrix/thumb/column.h"
#include "compiler/machine/compiled.h"
#include "compiler/memory/plan.h"
#include "compiler/ops/transposed_conv2d.h"

namespace thimble::thumb {
namespace {

constexpr int64_t kMostPhases = 64;
// Leaving out a smaller share of the products does not pay for finding it.
constexpr double kLeastPadding = 0.015;

struct StripPlan {
  StripCode code;
  int64_t pixels = 1;
  int64_t rows = 1;
  int64_t row_tile_bytes = 0;
  Blocking blocking;
  double cycles_per_call = 0;  // besides the blocking's, if a call may end within a line
};

// A strip may have up to `most_rows` lines.
std::optional<StripPlan> plan_strips(const Layer& layer, const Convolution& conv, StripShape shape,
                                     const StripFamily& family, int64_t most_rows = 1) {
  // Of the C++ that each strip runs.
  const int64_t glue_bytes = shape.pointwise ? 200 : 700;
  const int64_t line = shape.line;
  std::optional<StripCode> code = family.write(layer.target, conv, shape);
  if (!code) return std::nullopt;
  code->weights.lookup = lookup_table(conv);
  code->weights.groups = conv.groups;
  code->weights.channels = conv.output_channels / conv.groups;
  const int64_t group = code->group_pixels;
  const double glue = machine::glue_cycles(layer.target, shape.pointwise ? 20 : 70);
  const auto fill_cycles = [&](int64_t pixels) {
    if (pixels == 0) return 0.0;
    return glue + (shape.pointwise ? code->gather.cycles(pixels) : code->fill_cycles(pixels));
  };
  const auto strip_cycles = [&](int64_t pixels) {
    return pixels == 0 ? 0 : fill_cycles(pixels) + code->multiply.cycles(pixels);
  };
  const auto tile_bytes = [&](int64_t pixels) {
    const int64_t bytes = std::max(
        code->fixed_scratch + code->group_scratch * ceil_div(pixels, group), code->least_scratch);
    return most_rows == 1 ? bytes : round_up(bytes, kScratchAlignment);
  };
  const int64_t lines = conv.output_pixels() / line;
  const int64_t loop_bytes = std::min(code->multiply.bytes, layer.target.loop_bytes());
  std::vector<std::pair<int64_t, int64_t>> sizes;
  std::vector<Sweep> sweeps;
  const bool may_repeat = conv.groups == 1 && !layer.node.as<TransposedConv2d>();
  const auto add = [&](int64_t pixels, int64_t rows) {
    const int64_t calls = lines * ceil_div(line, pixels);
    const int64_t passes = lines * (line / group + line % group);
    const int64_t whole = line / pixels;
    sizes.emplace_back(pixels, rows);
    sweeps.push_back(
        {.tile_bytes = rows * tile_bytes(pixels),
         .strips = ceil_div(calls, rows),
         .calls = calls,
         .passes = passes,
         .cycles = lines * (whole * strip_cycles(pixels) + strip_cycles(line % pixels)),
         .cycles_per_chunk = passes * code->group_cycles,
         .filling = may_repeat ? std::optional(lines * (whole * fill_cycles(pixels) +
                                                        fill_cycles(line % pixels)))
                               : std::nullopt,
         .code_bytes = glue_bytes + code->gather.bytes + loop_bytes,
         .loop_bytes = loop_bytes});
  };
  for (const int64_t pixels : even_parts(line, group)) {
    if (sweeps.empty() ||
        (pixels <= code->most_pixels && tile_bytes(pixels) <= layer.scratch_budget))
      add(pixels, 1);
  }
  for (const int64_t rows : even_parts(most_rows)) {
    if (rows > 1 && sizes.back().first == line) add(line, rows);
  }
  const std::optional<Blocking> blocking = choose_blocking(layer, code->weights, sweeps);
  if (!blocking) return std::nullopt;
  const auto [pixels, rows] = sizes[blocking->sweep];
  // A call of one row may leave pixels that make no group.
  const int64_t row = std::min(shape.row_pixels, pixels);
  return StripPlan{
      *code,     pixels,
      rows,      tile_bytes(pixels),
      *blocking, std::max(strip_cycles(row) - strip_cycles(pixels) * row / pixels, 0.0) + glue};
}

Fields strip_axis_fields(const WindowAxis& axis, int64_t input) {
  return {{"input", input},
          {"size", axis.size},
          {"stride", axis.stride},
          {"dilation", axis.dilation},
          {"pad", axis.pad_before}};
}

Fields strip_fields(const Target& target, const Convolution& conv, const StripShape& shape,
                    const StripPlan& plan) {
  return {{"y", strip_axis_fields(conv.window.y, conv.input_height)},
          {"x", strip_axis_fields(conv.window.x, conv.input_width)},
          {"output_width", conv.output_width},
          {"input_channels", conv.input_channels},
          {"output_step", shape.output_step},
          {"groups", conv.groups},
          {"group_inputs", conv.input_channels / conv.groups},
          {"group_outputs", conv.output_channels / conv.groups},
          {"group_weight_bytes", plan.code.weights.table.size() / conv.groups},
          {"strip_pixels", plan.pixels},
          {"strip_rows", plan.rows},
          {"row_tile_bytes", plan.row_tile_bytes},
          {"zero_point", conv.input_zero_point},
          {"window_rows",
           shape.window_rows ? Value(shape.window_rows->table()) : Value(Expression{"nullptr"})},
          {"weights", chunk_fields(target, plan.code.weights, plan.blocking)},
          {"gather", plan.code.gather},
          {"multiply", plan.code.multiply},
          {"tile", plan.code.tile}};
}

}  // namespace

Lowering lower_conv(const Layer& layer, const StripFamily& family) {
  if (family.tile_type.empty() && !ConvShape(layer).is_pointwise())
    return Refusal{"needs a 1x1 window, and no groups"};
  Convolution conv(layer);
  if (!conv.offsets_fit()) return offsets_too_far();
  const bool pointwise = conv.is_pointwise();
  const bool column = !pointwise && is_column(conv);
  // What the smallest call brings.
  const int64_t row_pixels = conv.output_width;
  if (column) conv = as_row(std::move(conv));
  const int64_t line = pointwise ? conv.output_pixels() : conv.output_width;
  std::optional<WindowRows> window_rows;
  if (conv.padded_rows() >= kLeastPadding && conv.window.y.size > 1 &&
      conv.window.y.size <= WindowRows::kMostRows)
    window_rows.emplace(conv);
  const bool may_unpack = family.can_unpack && layer.scratch_is_spare;
  return candidates(layer, 4, family.failure, [&](int variant) -> std::optional<Kernel> {
    const bool skips = (variant & 1) != 0, unpacks = (variant & 2) != 0;
    if ((skips && !window_rows) || (unpacks && !may_unpack)) return std::nullopt;
    const StripShape shape{line,
                           row_pixels,
                           conv.groups * conv.output_pixels() / row_pixels,
                           conv.output_channels,
                           pointwise,
                           unpacks,
                           skips ? &*window_rows : nullptr};
    const bool stacks_rows = !pointwise && conv.groups == 1 && layer.scratch_is_spare;
    const auto plan = plan_strips(layer, conv, shape, family, stacks_rows ? conv.output_height : 1);
    if (!plan) return std::nullopt;
    const std::string_view name = pointwise ? "pointwise_conv" : column ? "conv1d" : "conv2d";
    Kernel kernel{
        .header = family.header,
        .function = fmt::format("armv6m::{}<{}>", name, c_type(conv.dtype)),
        .params_type = fmt::format("armv6m::StripConv<thimble::{}>", family.tile_type),
        .params = strip_fields(layer.target, conv, shape, *plan),
        .scratch_bytes = plan->blocking.scratch_bytes,
        .rows = RowMode::Output,
        .per_image = conv.per_image,
        // A strip is read before it is written, unless a further group reads it again.
        .rows_per_pass = plan->blocking.in_rounds    ? 0
                         : column && conv.groups > 1 ? plan->pixels
                                                     : 1,
        .in_place = pointwise && !plan->blocking.in_rounds,
        .cycles = plan->blocking.cycles,
        .stalls = plan->blocking.stalls,
    };
    if (pointwise) {
      kernel.params_type = "armv6m::PointwiseConv";
      kernel.params = {{"row_pixels", row_pixels},
                       {"strip_pixels", plan->pixels},
                       {"input_channels", conv.input_channels},
                       {"output_channels", conv.output_channels},
                       {"weights", chunk_fields(layer.target, plan->code.weights, plan->blocking)},
                       {"gather", plan->code.gather},
                       {"multiply", plan->code.multiply}};
    }
    kernel.cycles_per_call +=
        plan->blocking.cycles_per_call + (column || pointwise ? plan->cycles_per_call : 0);
    return for_all_images(layer, std::move(kernel));
  });
}

Lowering lower_transposed_conv(const Layer& layer, const StripFamily& family) {
  Convolution conv(layer);
  if (!conv.offsets_fit()) return offsets_too_far();
  const bool column = is_column(conv);
  if (column) conv = as_row(std::move(conv));
  const int64_t count = conv.window.y.stride * conv.window.x.stride;
  if (count > kMostPhases) {
    return Refusal{fmt::format("needs strides whose product is at most {}", kMostPhases)};
  }
  Kernel kernel{
      .header = family.header,
      .function = fmt::format("armv6m::transposed_conv{}d<{}>", column ? 1 : 2, c_type(conv.dtype)),
      .params_type =
          fmt::format("armv6m::TransposedConv<thimble::{}, {}>", family.tile_type, count),
      .rows = RowMode::Output,
      .per_image = true,
  };
  const int64_t output_step = conv.window.x.stride * conv.output_channels;
  Fields phases;
  for (int64_t i = 0; i < count; ++i) {
    const Convolution phase = phase_of(conv, i / conv.window.x.stride, i % conv.window.x.stride);
    const int64_t line = std::max<int64_t>(phase.output_width, 1);
    const int64_t rows = conv.groups * std::max<int64_t>(column ? line : phase.output_height, 1);
    const StripShape shape{line, column ? 1 : line, rows, output_step};
    // Each row of a phase is a call of its own, which would stage the weights again.
    Layer frugal = layer;
    frugal.scratch_is_spare &= column;
    const auto plan = plan_strips(frugal, phase, shape, family);
    if (!plan) return family.failure;
    phases.push_back({"", strip_fields(layer.target, phase, shape, *plan)});
    kernel.scratch_bytes = std::max(kernel.scratch_bytes.value_or(0), plan->blocking.scratch_bytes);
    kernel.cycles += plan->blocking.cycles;
    kernel.stalls += plan->blocking.stalls;
    kernel.cycles_per_call += plan->blocking.cycles_per_call;
  }
  kernel.params = {{"stride_y", conv.window.y.stride},
                   {"stride_x", conv.window.x.stride},
                   {"output_width", conv.output_width},
                   {"output_channels", conv.output_channels},
                   {"phases", phases}};
  return for_all_images(layer, std::move(kernel));
}

}  // namespace thimble::thumb
