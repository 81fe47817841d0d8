// Fits device/dsp/conv2d.h to a layer: the layout of its tile, and the routines around that.

#include <algorithm>

#include "compiler/lower/matrix/dsp/lowerings.h"
#include "compiler/lower/matrix/dsp/multiply.h"
#include "compiler/lower/matrix/dsp/widen.h"
#include "compiler/lower/matrix/thumb/reshape.h"

namespace thimble::dsp {
namespace {

// A strip grows only while that saves this share of the layer's time, and stays within this size
// unless a pair of pixels needs more.
constexpr double kWorthwhileSaving = 0.01;
constexpr int64_t kTileBytes = 2048;

constexpr int64_t kMostPhases = 64;

// See StripConv.
struct TileLayout {
  explicit TileLayout(const Convolution& conv) {
    const WindowAxis& x = conv.window.x;
    const int64_t inputs = conv.input_channels / conv.groups;
    if (x.dilation == 1 && x.stride < x.size) {
      run_growth = x.stride;
      run_extra = x.size - x.stride;
    } else {
      runs = x.size;
      run_stride = x.stride;
    }
    widening = {conv.dtype, inputs, run_stride * conv.input_channels * byte_size(conv.dtype)};
    const std::vector<int64_t> order = widening.slots();
    tap_slots = std::ssize(order);
    column_slots = round_up(runs * conv.window.y.size * tap_slots, 2);
    widening.tile_step = 2 * column_slots;
    for (int64_t kx = 0; kx < x.size; ++kx) {
      for (int64_t ky = 0; ky < conv.window.y.size; ++ky) {
        for (const int64_t c : order) slots.push_back(c < 0 ? c : (ky * x.size + kx) * inputs + c);
      }
      if ((kx + 1) % runs == 0 && slots.size() % 2 == 1) slots.push_back(-1);
    }
  }

  int64_t columns(int64_t pixels) const { return run_growth * pixels + run_extra; }
  int64_t bytes(int64_t pixels) const { return 2 * column_slots * columns(pixels); }

  int64_t runs = 1;
  int64_t run_stride = 1;
  int64_t run_growth = 1;
  int64_t run_extra = 0;
  int64_t tap_slots = 0;
  int64_t column_slots = 0;
  WidenShape widening;
  std::vector<int64_t> slots;  // see MultiplyShape
};

struct StripPlan {
  TileLayout tile;
  Widening widening;
  Multiplication multiplication;
  int64_t strip_pixels = 1;
  double cycles = 0;

  int64_t scratch_bytes() const { return tile.bytes(strip_pixels); }
};

// `line` pixels lie side by side, and `overhead` is what the device spends on each run.
void choose_strip(StripPlan& plan, const Convolution& conv, int64_t line, double overhead) {
  const auto runs = static_cast<double>(plan.tile.runs * conv.window.y.size);
  const auto strip_cycles = [&](int64_t pixels) {
    if (pixels == 0) return 0.0;
    const auto columns = static_cast<double>(plan.tile.columns(pixels));
    return overhead + runs * (overhead + columns * plan.widening.cycles_per_pixel) +
           plan.multiplication.cycles(pixels);
  };
  const auto line_cycles = [&](int64_t pixels) {
    const int64_t strips = line / pixels;
    return static_cast<double>(strips) * strip_cycles(pixels) + strip_cycles(line % pixels);
  };
  plan.strip_pixels = std::min<int64_t>(line, 2);
  for (int64_t even = 4; even <= line + 1; even += 2) {
    const int64_t pixels = std::min(even, line);
    if (plan.tile.bytes(pixels) > kTileBytes) break;
    if (line_cycles(pixels) < (1 - kWorthwhileSaving) * line_cycles(plan.strip_pixels)) {
      plan.strip_pixels = pixels;
    }
  }
  const int64_t lines = conv.groups * conv.output_pixels() / line;
  plan.cycles = static_cast<double>(lines) * line_cycles(plan.strip_pixels);
}

// Output pixels are `output_step` elements apart.
std::optional<StripPlan> plan_strips(const Convolution& conv, int64_t line, int64_t output_step) {
  const TileLayout tile(conv);
  auto multiplication = plan_multiplication({.slots = tile.slots,
                                             .channels = conv.output_channels / conv.groups,
                                             .tile_step = 2 * tile.column_slots * tile.run_growth,
                                             .output_step = output_step * byte_size(conv.dtype),
                                             .pixels = conv.output_pixels() * conv.groups,
                                             .single_pixel = line <= 1},
                                            thumb::filters_of(conv));
  if (!multiplication) return std::nullopt;
  StripPlan plan{tile, plan_widening(tile.widening), *std::move(multiplication)};
  choose_strip(plan, conv, std::max<int64_t>(line, 1), conv.is_pointwise() ? 20 : 60);
  return plan;
}

Fields strip_axis_fields(const WindowAxis& axis, int64_t input) {
  return {{"input", input},
          {"size", axis.size},
          {"stride", axis.stride},
          {"dilation", axis.dilation},
          {"pad", axis.pad_before}};
}

Fields strip_fields(const Convolution& conv, const StripPlan& plan, int64_t output_step) {
  return {{"y", strip_axis_fields(conv.window.y, conv.input_height)},
          {"x", strip_axis_fields(conv.window.x, conv.input_width)},
          {"output_width", conv.output_width},
          {"input_channels", conv.input_channels},
          {"output_step", output_step},
          {"groups", conv.groups},
          {"group_inputs", conv.input_channels / conv.groups},
          {"group_outputs", conv.output_channels / conv.groups},
          {"group_weight_bytes", plan.multiplication.weights.size() / conv.groups},
          {"strip_pixels", plan.strip_pixels},
          {"runs", plan.tile.runs},
          {"run_stride", plan.tile.run_stride},
          {"run_growth", plan.tile.run_growth},
          {"run_extra", plan.tile.run_extra},
          {"tap_slots", plan.tile.tap_slots},
          {"column_slots", plan.tile.column_slots},
          {"zero_point", conv.input_zero_point},
          {"weights", plan.multiplication.weights},
          {"widen", plan.widening.widen},
          {"fill", plan.widening.fill},
          {"multiply", plan.multiplication.routine}};
}

}  // namespace

Lowering lower_conv(const Layer& layer) {
  Convolution conv(layer);
  const bool pointwise = conv.is_pointwise();
  const bool column = !pointwise && thumb::is_column(conv);
  if (column) conv = thumb::as_row(std::move(conv));
  const int64_t line = pointwise ? conv.output_pixels() : conv.output_width;
  const auto plan = plan_strips(conv, line, conv.output_channels);
  if (!plan) return sums_too_wide();

  const std::string_view name = pointwise ? "pointwise_conv" : column ? "conv1d" : "conv2d";
  Kernel kernel{
      .header = "dsp/conv2d.h",
      .function = fmt::format("dsp::{}<{}>", name, c_type(conv.dtype)),
      .params_type = "dsp::StripConv",
      .params = strip_fields(conv, *plan, conv.output_channels),
      .scratch_bytes = plan->scratch_bytes(),
      .rows = RowMode::Output,
      .per_image = conv.per_image,
      // A strip is read before it is written, unless a further group reads it again.
      .rows_per_pass = column && conv.groups > 1 ? plan->strip_pixels : 1,
      .in_place = pointwise,
      .cycles = plan->cycles,
  };
  if (pointwise) {
    kernel.params_type = "dsp::PointwiseConv";
    kernel.params = {
        {"row_pixels", conv.output_width},         {"strip_pixels", plan->strip_pixels},
        {"input_channels", conv.input_channels},   {"output_channels", conv.output_channels},
        {"weights", plan->multiplication.weights}, {"widen", plan->widening.widen},
        {"multiply", plan->multiplication.routine}};
  }
  if (column || (pointwise && conv.output_width % 2 == 1)) {
    // A call may leave a pixel without a partner.
    const Multiplication& product = plan->multiplication;
    kernel.cycles_per_call += product.cycles(1) - product.cycles_per_pair / 2;
  }
  return kernel;
}

Lowering lower_transposed_conv(const Layer& layer) {
  Convolution conv(layer);
  const bool column = thumb::is_column(conv);
  if (column) conv = thumb::as_row(std::move(conv));
  const int64_t count = conv.window.y.stride * conv.window.x.stride;
  if (count > kMostPhases) {
    return Refusal{fmt::format("needs strides whose product is at most {}", kMostPhases)};
  }
  Kernel kernel{
      .header = "dsp/conv2d.h",
      .function =
          fmt::format("dsp::transposed_conv{}d<{}, {}>", column ? 1 : 2, c_type(conv.dtype), count),
      .params_type = fmt::format("dsp::TransposedConv<{}>", count),
      .scratch_bytes = 0,
      .rows = RowMode::Output,
      .per_image = true,
  };
  const int64_t output_step = conv.window.x.stride * conv.output_channels;
  Fields phases;
  for (const Convolution& phase : thumb::phases_of(conv)) {
    const auto plan = plan_strips(phase, phase.output_width, output_step);
    if (!plan) return sums_too_wide();
    phases.push_back({"", strip_fields(phase, *plan, output_step)});
    kernel.scratch_bytes = std::max(*kernel.scratch_bytes, plan->scratch_bytes());
    kernel.cycles += plan->cycles;
  }
  kernel.params = {{"stride_y", conv.window.y.stride},
                   {"stride_x", conv.window.x.stride},
                   {"output_width", conv.output_width},
                   {"output_channels", conv.output_channels},
                   {"phases", phases}};
  return kernel;
}

}  // namespace thimble::dsp
