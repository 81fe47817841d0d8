// Convolutions that are matrix products.

#include <algorithm>
#include <memory>
#include <numeric>

#include "compiler/lower/matrix/helium/copy_columns.h"
#include "compiler/lower/matrix/helium/gemm.h"
#include "compiler/lower/matrix/helium/lowerings.h"
#include "compiler/machine/compiled.h"
#include "compiler/ops/transposed_conv2d.h"

namespace thimble::helium {
namespace {

// A QuadGemm's sums take 20 bytes a pixel, and may have half of the budget.
int64_t most_quad_pixels(const Layer& layer) {
  return std::clamp<int64_t>(layer.scratch_budget / 40 / 4 * 4, 16, 192);
}

// Null if the variant cannot take the layer.
std::unique_ptr<Gemm> make_gemm(const Layer& layer, GemmShape shape, const PlacedConvolution& conv,
                                int variant, bool joins_rows = false) {
  shape.nibbles = NibblePairs::of(conv.weights.values<int8_t>());
  if (variant == kTiledGemm) {
    if (!sums_fit(conv)) return WideGemm::of_layer(layer.target, shape, conv);
    const bool seedable = !shape.nibbles && shape.runs[0] > 1;
    return std::make_unique<TiledGemm>(layer.target, shape,
                                       Finish(conv, seedable ? conv.output_pixels() : 0));
  }
  if (shape.nibbles || layer.scratch_budget == 0 || !QuadGemm::takes(shape)) return nullptr;
  const ChannelGroups groups(conv.output_channels, shape.channels);
  const auto finish =
      QuadFinish::plan(conv, thumb::filters_of(conv), groups, QuadGemm::can_seed(shape));
  if (!finish) return nullptr;
  const int64_t row_pixels = joins_rows ? conv.output_width : 1;
  const int64_t pass_pixels = joins_rows ? most_pass_rows(layer, conv) * row_pixels : INT32_MAX;
  return std::make_unique<QuadGemm>(layer.target, shape, groups, *finish,
                                    std::min(most_quad_pixels(layer), pass_pixels), row_pixels);
}

Refusal no_gemm() { return {"needs a factor below a quarter for sums of more than 32 bits"}; }

bool reads_padding(const WindowAxis& axis, int64_t input, int64_t output) {
  return axis.pad_before != 0 || axis.tap(output - 1, axis.size - 1) >= input;
}

// Wraps a direct kernel whose output is one pixel wide, so that it takes padding too.
void pad_ends(Kernel& kernel, const PlacedConvolution& conv, int64_t tile, const Routine& gemm) {
  const WindowAxis& y = conv.window.y;
  const int64_t row_bytes = conv.input_width * conv.input_channels * byte_size(conv.dtype);
  const int64_t window_bytes = conv.depth() * byte_size(conv.dtype);
  const int64_t copy_bytes = (tile - 1) * y.stride * row_bytes + window_bytes;
  kernel.params_type = "helium::LineConv";
  kernel.params = {{"direct", std::move(kernel.params)},
                   {"input_bytes", conv.input_height * row_bytes},
                   {"window_bytes", window_bytes},
                   {"step", y.stride * row_bytes},
                   {"pad_bytes", y.pad_before * row_bytes},
                   {"zero_point", conv.input_zero_point},
                   {"tile", tile},
                   {"pass_rows", kernel.rows_per_pass},
                   {"sums_bytes", *kernel.scratch_bytes}};
  *kernel.scratch_bytes += copy_bytes;
  const int64_t copies =
      ceil_div(y.pad_before, y.stride * tile) + ceil_div(y.pad_after, y.stride * tile);
  const int64_t cycles_per_copy = 110 + copy_bytes * 6 / 16;
  const double inside = gemm.cycles(conv.output_height) * tile / conv.output_height;
  kernel.cycles += copies * (cycles_per_copy + std::max(gemm.cycles(tile) - inside, 0.0));
  kernel.cycles_per_call += 30;
}

// Each tile of pixels goes through all of the weights. Many parts with Helium keep those in TCM, so
// only a named chip's waits count.
double stream_stalls(const Target& target, const PackedStream& stream, int64_t tiles) {
  const auto bytes = static_cast<double>(stream.size());
  const machine::Flash& flash = target.chip.flash;
  if (target.chip.name.empty()) return 0;
  return static_cast<double>(tiles - 1) * flash.evicted(bytes) * flash.reading(bytes);
}

// Whether a helium::SlidingConv can run it. The phases of a transposed one must be of one kind.
bool can_slide(const Layer& layer, const PlacedConvolution& conv, const Sweep& sweep) {
  const WindowAxis& y = conv.window.y;
  const Strip& strip = sweep.strips[0];
  const bool spans_rows =
      sweep.strips.size() == 1 && conv.output_width > 1 && strip.columns > 0 && strip.source == 0;
  const bool windows_meet_input =
      y.pad_before < y.size && y.tap(conv.output_height - 1, 0) < conv.input_height;
  return !layer.node.as<TransposedConv2d>() && conv.groups == 1 && y.dilation == 1 &&
         y.stride < y.size && spans_rows && windows_meet_input;
}

// Wraps a staged kernel whose copies have these pieces, so that its strip slides.
void slide_strip(Kernel& kernel, const Layer& layer, const PlacedConvolution& conv, Pieces pieces) {
  const WindowAxis& y = conv.window.y;
  // Three slides bring three quarters of the gain, so more are not for a layer that is short of
  // RAM.
  constexpr int64_t kFewestSlides = 3, kMostSlides = 15;
  const int64_t slide_bytes = y.stride * pieces.bytes;
  const int64_t room = layer.scratch_budget < kUsualScratchBudget
                           ? 0
                           : layer.scratch_budget * 5 / 4 - *kernel.scratch_bytes;
  const int64_t slides =
      std::min(std::clamp(room / slide_bytes, kFewestSlides, kMostSlides), conv.output_height - 1);
  if (slides == 0 || layer.scratch_budget == 0) return;
  kernel.params_type = "helium::SlidingConv";
  kernel.params = {{"staged", std::move(kernel.params)}, {"most_slides", slides}};
  *kernel.scratch_bytes += slides * slide_bytes;

  const auto copy_cycles = [&](int64_t taps) {
    pieces.taps = static_cast<double>(taps);
    return copy_columns(layer.target, pieces).cycles(pieces.most_columns);
  };
  const double saved = copy_cycles(y.size) - copy_cycles(y.stride);
  // A row whose window passes the input's end is copied whole.
  const int64_t inner_rows = std::clamp<int64_t>(
      (conv.input_height + y.pad_before - y.size) / y.stride + 1, 0, conv.output_height);
  kernel.cycles -= saved * (inner_rows - ceil_div(inner_rows, slides + 1)) +
                   conv.output_height * glue_cycles(layer.target, 40);
  kernel.cycles_per_call += saved;
}

}  // namespace

Lowering direct_convolution(const Layer& layer, const PlacedConvolution& conv, int variant) {
  const auto& [y, x] = conv.window;
  const bool padded_line = reads_padding(y, conv.input_height, conv.output_height);
  if (conv.groups != 1 || x.span() != x.size || y.span() != y.size ||
      (y.size != 1 && x.size != conv.input_width) || (padded_line && conv.output_width != 1) ||
      reads_padding(x, conv.input_width, conv.output_width)) {
    return Refusal{"needs windows that are contiguous in the input"};
  }
  const int64_t width = conv.output_width;
  const int64_t pixel_bytes = conv.input_channels * byte_size(conv.dtype);
  const int64_t row_step = y.stride * conv.input_width * pixel_bytes;
  GemmShape shape{.dtype = conv.dtype,
                  .depth = conv.depth(),
                  .channels = conv.output_channels,
                  .input_stride = width == 1 ? row_step : x.stride * pixel_bytes,
                  .output_stride = width == 1 ? conv.row_stride : conv.pixel_stride,
                  .runs = {width},
                  .total_pixels = conv.output_pixels()};
  // A streamed layer's output lies apart from its input, so its tiles need not end with a row.
  const bool is_streamed = layer.call_rows > 0;
  const bool joins_rows =
      width * shape.input_stride == row_step && width * shape.output_stride == conv.row_stride &&
      (variant == kTiledGemm || is_streamed || width <= most_quad_pixels(layer));
  const int64_t call_pixels = joins_rows && is_streamed ? layer.call_rows * width : width;
  if (joins_rows) shape.runs = {conv.output_pixels(), width};
  if (joins_rows && conv.output_height > 1) shape.runs.push_back(2 * width);
  const auto gemm = make_gemm(layer, shape, conv, variant, joins_rows && !is_streamed);
  if (!gemm) return no_gemm();
  PackedStream stream = conv.start_stream();
  gemm->pack(stream, 0, [&](int64_t channel, int64_t k) { return conv.filter(channel)[k]; });

  const int64_t calls = joins_rows ? 1 : conv.output_height;
  const int64_t tile = gemm->tile_pixels;
  Kernel kernel{
      .header = "helium/conv2d.h",
      .params_type = "helium::DirectConv",
      .params = {{"gemm", gemm->routine},
                 {"stream", stream.array()},
                 {"width", width},
                 {"input_row_step", joins_rows ? 0 : row_step},
                 {"output_row_bytes", conv.row_stride}},
      .scratch_bytes = gemm->scratch_bytes,
      .rows_per_pass = gemm->reads_first || !joins_rows ? 1 : tile / std::gcd(width, tile),
      .in_place = conv.is_pointwise() && gemm->reads_first,
      .cycles = static_cast<double>(calls) * (gemm->routine.cycles(shape.runs[0]) + 20),
      // A call that ends in a small tile gets less done for each load.
      .cycles_per_call = 30 + gemm->routine.cycles(call_pixels) -
                         gemm->routine.cycles(shape.runs[0]) * static_cast<double>(call_pixels) /
                             static_cast<double>(shape.runs[0]),
      .stalls = stream_stalls(layer.target, stream, calls * ceil_div(shape.runs[0], tile)),
  };
  if (padded_line) pad_ends(kernel, conv, variant == kTiledGemm ? tile : 4, gemm->routine);
  return kernel;
}

Lowering staged_convolution(const Layer& layer, const PlacedConvolution& conv, int variant) {
  if (conv.table && conv.groups > 1) return Refusal{"takes a table only without groups"};
  const auto& [y, x] = conv.window;
  const int64_t element = byte_size(conv.dtype);
  const int64_t inputs = conv.input_channels / conv.groups;
  const int64_t outputs = conv.output_channels / conv.groups;
  const int64_t column_bytes = y.size * inputs * element;
  Sweep sweep(conv);
  // The strip gets what the sums of a tile leave. A strip costs more here than on other cores.
  const int64_t sums_bytes =
      variant == kTiledGemm
          ? TiledGemm::kMostPixels * 4 * std::min(outputs, TiledGemm::kMostChannels) + 32
          : 20 * (std::min(most_quad_pixels(layer), sweep.width()) + 4);
  sweep.cut((layer.scratch_budget * 5 / 4 - sums_bytes) / column_bytes,
            variant == kTiledGemm ? TiledGemm::kMostPixels : 4);

  const auto gemm = make_gemm(layer,
                              {.dtype = conv.dtype,
                               .depth = conv.depth(),
                               .channels = outputs,
                               .input_stride = sweep.advance * column_bytes,
                               .output_stride = sweep.pixel_step,
                               .runs = sweep.runs(),
                               .total_pixels = conv.output_pixels() * conv.groups},
                              conv, variant);
  if (!gemm) return no_gemm();
  PackedStream stream = conv.start_stream();
  for (int64_t group = 0; group < conv.groups; ++group) {
    gemm->pack(stream, group * outputs, [&](int64_t channel, int64_t k) {
      const int64_t tap = k / inputs;
      return conv.filter(channel)[(tap % y.size * x.size + tap / y.size) * inputs + k % inputs];
    });
  }
  const Pieces pieces{.bytes = inputs * element,
                      .source_step = sweep.column_step,
                      .target_step = column_bytes,
                      .tap_step = y.dilation * conv.input_width * conv.input_channels * element,
                      .most_columns = std::ranges::max(sweep.strips, {}, &Strip::columns).columns,
                      .taps = y.size * (1 - conv.padded_rows())};
  const Routine copy = copy_columns(layer.target, pieces);

  const int64_t strip = sweep.strips[0].pixels;
  const double cycles =
      sweep.cycles(layer.target, column_bytes, [&](int64_t columns, int64_t pixels) {
        const double fill = conv.padded_rows() * y.size * columns * column_bytes / 8;
        return fill + glue_cycles(layer.target, 40 + 30 * conv.groups) +
               conv.groups * (copy.cycles(columns) + gemm->routine.cycles(pixels));
      });
  Kernel kernel{
      .header = "helium/conv2d.h",
      .params_type = "helium::StagedConv",
      .params = {{"sweep", sweep.fields(column_bytes)},
                 {"copy", copy},
                 {"gemm", gemm->routine},
                 {"stream", stream.array()},
                 {"sums_bytes", gemm->scratch_bytes},
                 {"piece_bytes", inputs * element},
                 {"groups", conv.groups},
                 {"group_output_bytes", outputs * element},
                 {"group_stream_bytes", stream.size() / conv.groups}},
      .scratch_bytes =
          gemm->scratch_bytes + sweep.columns_for(sweep.strips[0].pixels) * column_bytes,
      .rows_per_pass = conv.groups == 1 ? 1 : sweep.merged_rows(),
      .cycles = cycles,
      .cycles_per_call = 80,
      .stalls = stream_stalls(layer.target, stream,
                              ceil_div(conv.output_pixels(), strip) *
                                  (conv.groups == 1 ? ceil_div(strip, gemm->tile_pixels) : 1)),
  };
  if (can_slide(layer, conv, sweep)) slide_strip(kernel, layer, conv, pieces);
  return kernel;
}

}  // namespace thimble::helium
