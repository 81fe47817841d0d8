// Fits device/dsp/winograd.h to a layer.

#include "compiler/lower/matrix/dsp/winograd_routines.h"
#include "compiler/lower/matrix/thumb/family.h"
#include "compiler/machine/compiled.h"

namespace thimble::dsp {
namespace {

// A patch's inputs and a row of its outputs are addressed by immediates.
constexpr int64_t kMostWinogradChannels = 1024;

std::optional<Refusal> winograd_obstacle(const Layer& layer, const ConvShape& conv) {
  const auto is_three = [](const WindowAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!is_three(conv.window.y) || conv.groups != 1 || layer.input().dtype != DType::Int8 ||
      !(conv.window.x == WindowAxis{} || (is_three(conv.window.x) && conv.output_width > 1)))
    return Refusal{"needs an int8 window of 3x3 or 3x1, with no stride, dilation or groups"};
  if (conv.input_channels % 4 != 0 || conv.output_channels % 2 != 0 ||
      std::max(conv.input_channels, conv.output_channels) > kMostWinogradChannels)
    return Refusal{fmt::format("needs a multiple of 4 inputs and of 2 outputs, up to {}",
                               kMostWinogradChannels)};
  if (!conv.offsets_fit()) return offsets_too_far();
  if (!layer.scratch_is_spare) return Refusal{"needs scratch to spare"};
  return std::nullopt;
}

// How many patches along an axis stay clear of the padding.
int64_t inner_patches(const WindowAxis& axis, int64_t inputs, int64_t outputs) {
  if (axis.size == 1) return outputs;
  int64_t count = 0;
  for (int64_t at = 0; at < outputs; at += 2)
    count += axis.tap(at, 0) >= 0 && axis.tap(at + 1, 2) < inputs ? 1 : 0;
  return count;
}

}  // namespace

Lowering lower_winograd(const Layer& layer) {
  if (auto obstacle = winograd_obstacle(layer, ConvShape(layer))) return *obstacle;
  const Convolution conv(layer);
  const Target& target = layer.target;
  WinogradShape shape{conv.window.x.size == 1 ? 1 : 4, conv.input_channels, conv.output_channels};
  shape.patches = ceil_div(conv.output_height, 2) * ceil_div(conv.output_width, shape.columns());
  const thumb::Filters filters = thumb::filters_of(conv);
  shape.nibbles = filters.have_four_bits();
  if (filters.bound() > (INT32_MAX >> shape.scale())) return Refusal{"needs smaller sums"};
  const Rescale rescale = Rescale::plan(filters, {shape.scale()}).value();
  const int64_t patch_bytes = shape.places() * shape.inputs;
  const int64_t edges =
      shape.patches - inner_patches(conv.window.y, conv.input_height, conv.output_height) *
                          inner_patches(conv.window.x, conv.input_width, conv.output_width);

  const Refusal failure{"needs more scratch"};
  return candidates(layer, 4, failure, [&](int variant) -> std::optional<Kernel> {
    constexpr int64_t kGlueBytes = 600;
    const bool all_cached = (variant & 2) == 0;
    shape.block = (variant & 1) == 0 ? 2 : 4;
    if (shape.outputs % shape.block != 0 || (!all_cached && has_ample_cache(target)) ||
        patch_bytes + shape.group_bytes() + shape.places() * shape.place_bytes() >
            layer.scratch_budget)
      return std::nullopt;
    thumb::BlockedWeights weights = pack_winograd(target, shape, filters, rescale);
    weights.lookup = thumb::lookup_table(conv);
    const Routine spread = write_spread(target, shape);
    const Routine multiply = write_patch_products(target, shape, rescale, all_cached);
    const double spreading =
        shape.group() * shape.groups() * (spread.cycles() + glue_cycles(target, 50)) +
        edges * glue_cycles(target, 160 + 0.8 * patch_bytes);
    const double per_group = multiply.cycles(2) - multiply.cycles(1);
    const std::vector<int64_t> sizes = thumb::even_parts(shape.groups());
    std::vector<thumb::Sweep> sweeps;
    for (const int64_t groups : sizes) {
      const int64_t strips = ceil_div(shape.groups(), groups);
      sweeps.push_back({.tile_bytes = patch_bytes + groups * shape.group_bytes(),
                        .strips = strips,
                        .calls = strips,
                        .passes = shape.groups(),
                        .cycles = spreading + strips * multiply.cycles(1) +
                                  (shape.groups() - strips) * per_group,
                        .code_bytes = kGlueBytes + spread.bytes + multiply.bytes,
                        .loop_bytes = multiply.bytes});
    }
    const auto blocking = thumb::choose_blocking(layer, weights, sweeps);
    if (!blocking) return std::nullopt;
    const int64_t blocks = shape.groups() * shape.outputs / shape.block;
    const int64_t spread_bytes = spread.bytes + kGlueBytes / 2;
    Kernel kernel{
        .header = "dsp/winograd.h",
        .function = "dsp::winograd",
        .params_type = "dsp::Winograd",
        .params = {{"input_height", conv.input_height},
                   {"input_width", conv.input_width},
                   {"input_channels", conv.input_channels},
                   {"output_width", conv.output_width},
                   {"output_channels", conv.output_channels},
                   {"pad_top", conv.window.y.pad_before},
                   {"pad_left", conv.window.x.pad_before},
                   {"padding_word", thumb::padding_word(conv)},
                   {"patch_width", shape.width},
                   {"step", shape.columns()},
                   {"group_patches", shape.group()},
                   {"strip_groups", sizes[blocking->sweep]},
                   {"group_bytes", shape.group_bytes()},
                   {"weights", thumb::chunk_fields(target, weights, *blocking)},
                   {"spread", spread},
                   {"multiply", multiply}},
        .scratch_bytes = blocking->scratch_bytes,
        .rows = RowMode::Output,
        .per_image = true,
        .rows_per_pass = 2,
        .cycles = blocking->cycles,
        // A call of an odd number of rows wastes one.
        .cycles_per_call = blocking->cycles_per_call + blocking->cycles / conv.output_height,
        .stalls = blocking->stalls + blocks * thumb::refetch_stalls(target, multiply.bytes) +
                  shape.patches * thumb::refetch_stalls(target, spread_bytes)};
    return for_all_images(layer, std::move(kernel));
  });
}

}  // namespace thimble::dsp
