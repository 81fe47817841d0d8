// Convolutions that are matrix products.

#include <algorithm>
#include <memory>
#include <numeric>

#include "compiler/lower/matrix/helium/gemm.h"
#include "compiler/lower/matrix/helium/lowerings.h"
#include "compiler/machine/compiled.h"
#include "compiler/ops/transposed_conv2d.h"

namespace thimble::helium {
namespace {

// One tap's share of each column of a strip.
struct Pieces {
  int64_t bytes;
  int64_t source_step;
  int64_t target_step;
  int64_t tap_step;  // in the source
  int64_t most_columns;
  double taps;  // of a call, on average
};

// r4 and r5 are the target and the source, and r2 counts columns.
void copy_by_vectors(Code& code, const Pieces& pieces) {
  // Too long for the offsets of loads, so each has a loop of its own.
  if (pieces.bytes > kByteReach + 1) {
    code << mov(r7, r2);
    return code.loop_while(ne, groups_of(1), [&] {
      const int64_t rest = pieces.bytes % 16;
      code.repeat(pieces.bytes / 16,
                  [&] { code << vldrb(u8, q0, r5.then(16)) << vstrb(u8, q0, r4.then(16)); });
      if (rest != 0) code << vldrb(u8, q0, r5[rest - 16]) << vstrb(u8, q0, r4[rest - 16]);
      code.add(r4, pieces.target_step - pieces.bytes + rest);
      code.add(r5, pieces.source_step - pieces.bytes + rest);
      code << subs(r7, r7, 1);
    });
  }
  const bool partial = pieces.bytes < 16;
  if (partial) code << mov(r7, pieces.bytes) << vctp(i8, r7);
  const bool steps_at_once =
      pieces.bytes <= 16 && std::max(pieces.source_step, pieces.target_step) <= kByteReach;
  code.repeat(r2, groups_of(1), [&] {
    if (steps_at_once) {
      code << predicated(vldrb(u8, q0, r5.then(pieces.source_step)), partial)
           << predicated(vstrb(u8, q0, r4.then(pieces.target_step)), partial);
      return;
    }
    for (int64_t done = 0; done < pieces.bytes; done += 16) {
      const int64_t position = std::max<int64_t>(0, std::min(done, pieces.bytes - 16));
      code << predicated(vldrb(u8, q0, r5[position]), partial)
           << predicated(vstrb(u8, q0, r4[position]), partial);
    }
    code.add(r4, pieces.target_step);
    code.add(r5, pieces.source_step);
  });
}

// A pair of words moves in half the time of a vector, and needs no predicate.
void copy_by_words(Code& code, const Pieces& pieces) {
  code.repeat(r2, groups_of(1), [&] {
    for (int64_t at = (pieces.bytes - 1) / 8 * 8; at >= 0; at -= 8) {
      const Mem from = at == 0 ? r5.then(pieces.source_step) : r5[at];
      const Mem to = at == 0 ? r4.then(pieces.target_step) : r4[at];
      const bool pair = at + 4 < pieces.bytes;
      code << (pair ? ldrd(r6, r7, from) : ldr(r6, from))
           << (pair ? strd(r6, r7, to) : str(r6, to));
    }
  });
}

// Pieces of a few bytes are loaded many at a time, and spread out by the offsets in q1.
void prepare_scatter(Code& code, const Pieces& pieces) {
  for (int64_t word = 0; word < 4; ++word) {
    int64_t offsets = 0;
    for (int64_t lane = 4 * word + 3; lane >= 4 * word; --lane)
      offsets = offsets * 256 + lane / pieces.bytes * pieces.target_step + lane % pieces.bytes;
    code.set(r4 + word, offsets);
  }
  code << vmov_even(q1, r4, r6) << vmov_odd(q1, r5, r7);
  // r6 = bytes, r2 = passes, by a reciprocal that is exact for so few columns.
  const int64_t each = 16 / pieces.bytes;
  code << mov(r6, pieces.bytes) << mul(r6, r6, r2) << add(r2, r2, each - 1);
  code << movw(r7, ceil_div(65536, each)) << mul(r2, r2, r7) << lsr(r2, r2, 16);
}

void copy_by_scatter(Code& code, const Pieces& pieces) {
  const int64_t each = 16 / pieces.bytes;
  code << mov(r7, r6);
  const auto passes = [=](int64_t columns) { return ceil_div(columns, each); };
  code.repeat(r2, passes, [&] {
    code << vctp(i8, r7) << predicated(vldrb(u8, q0, r5.then(each * pieces.bytes)))
         << predicated(vstrb(u8, q0, r4[q1]));
    code.add(r4, each * pieces.target_step);
    code.add(r7, -each * pieces.bytes);
  });
}

// Its count is of columns.
Routine copy_columns(const Target& target, const Pieces& pieces) {
  const bool scatters = pieces.bytes < 4 && pieces.source_step == pieces.bytes &&
                        pieces.most_columns < 4096 &&
                        15 / pieces.bytes * pieces.target_step + pieces.bytes <= 256;
  const bool by_words = pieces.bytes % 4 == 0 && pieces.bytes % 16 != 0 && pieces.bytes < 32 &&
                        std::max(pieces.source_step, pieces.target_step) <= UINT8_MAX;
  Code code(target, "r0, r1 the tap's target and source; r2 columns; r3 taps; r4, r5 the column's",
            Aliasing::None);
  if (scatters) prepare_scatter(code, pieces);
  code.loop_while(ne, pieces.taps, [&] {
    code << mov(r4, r0) << mov(r5, r1);
    code.add(r0, pieces.bytes);
    code.add(r1, pieces.tap_step);
    (scatters ? copy_by_scatter : by_words ? copy_by_words : copy_by_vectors)(code, pieces);
    code << subs(r3, r3, 1);
  });
  return code.finish("copy_columns", "helium::CopyColumns");
}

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

// How many rows can take over the strip of the row before, if it may drift through so many bytes.
int64_t most_slides(const Layer& layer, const PlacedConvolution& conv, const Sweep& sweep,
                    int64_t spare_bytes) {
  const WindowAxis& y = conv.window.y;
  const Strip& strip = sweep.strips[0];
  // A transposed convolution's phases are all of one kind, and every window must meet the input.
  if (layer.node.as<TransposedConv2d>() || conv.groups > 1 || sweep.strips.size() > 1 ||
      sweep.merged_rows() > 1 || conv.output_width == 1 || strip.columns == 0 ||
      strip.source != 0 || y.dilation > 1 || y.stride >= y.size || y.pad_before >= y.size ||
      y.tap(conv.output_height - 1, 0) >= conv.input_height || layer.scratch_budget == 0)
    return 0;
  constexpr int64_t kFewest = 3;
  const int64_t slide = y.stride * conv.input_channels * byte_size(conv.dtype);
  return std::min(std::max(spare_bytes / slide, kFewest), conv.output_height - 1);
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
  const bool joins_rows = width * shape.input_stride == row_step &&
                          width * shape.output_stride == conv.row_stride &&
                          (variant == kTiledGemm || width <= most_quad_pixels(layer));
  if (joins_rows) shape.runs = {conv.output_pixels(), width};
  if (joins_rows && conv.output_height > 1) shape.runs.push_back(2 * width);
  const auto gemm = make_gemm(layer, shape, conv, variant, joins_rows);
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
      .cycles_per_call = 30 + gemm->routine.cycles(width) -
                         gemm->routine.cycles(shape.runs[0]) * static_cast<double>(width) /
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
  const auto copy_of = [&](double taps) {
    return copy_columns(
        layer.target, {.bytes = inputs * element,
                       .source_step = sweep.column_step,
                       .target_step = column_bytes,
                       .tap_step = y.dilation * conv.input_width * conv.input_channels * element,
                       .most_columns = std::ranges::max(sweep.strips, {}, &Strip::columns).columns,
                       .taps = taps});
  };
  const int64_t strip = sweep.strips[0].pixels;
  const int64_t scratch_bytes = gemm->scratch_bytes + sweep.columns_for(strip) * column_bytes;
  const int64_t slides =
      most_slides(layer, conv, sweep, layer.scratch_budget * 5 / 4 - scratch_bytes);
  // The rows that reach past the input's end are copied whole.
  const int64_t last_rows = std::min(ceil_div(y.pad_after, y.stride), conv.output_height - 1);
  const int64_t slid_rows = (conv.output_height - last_rows) * slides / (slides + 1);
  const double whole_taps = y.size * (1 - conv.padded_rows());
  const Routine copy = copy_of(whole_taps - static_cast<double>(slid_rows * (y.size - y.stride)) /
                                                static_cast<double>(conv.output_height));
  Kernel kernel{
      .header = "helium/conv2d.h",
      .params_type = slides > 0 ? "helium::SlidingConv" : "helium::StagedConv",
      .params = {{"sweep", sweep.fields(column_bytes)},
                 {"copy", copy},
                 {"gemm", gemm->routine},
                 {"stream", stream.array()},
                 {"sums_bytes", gemm->scratch_bytes},
                 {"piece_bytes", inputs * element}},
      .scratch_bytes = scratch_bytes + slides * y.stride * inputs * element,
      .rows_per_pass = conv.groups == 1 ? 1 : sweep.merged_rows(),
      .cycles = sweep.cycles(
          layer.target,
          [&](int64_t columns, int64_t pixels) {
            const double fill = conv.padded_rows() * y.size * columns * column_bytes / 8;
            return fill + conv.groups * (glue_cycles(layer.target, slides > 0 ? 35 : 70) +
                                         copy.cycles(columns) + gemm->routine.cycles(pixels));
          }),
      .cycles_per_call = 80,
      .stalls = stream_stalls(layer.target, stream,
                              ceil_div(conv.output_pixels(), strip) *
                                  (conv.groups == 1 ? ceil_div(strip, gemm->tile_pixels) : 1)),
  };
  if (slides > 0) {
    const int64_t columns = sweep.strips[0].columns;
    kernel.params.push_back({"most_slides", slides});
    kernel.cycles_per_call += copy_of(whole_taps).cycles(columns) - copy.cycles(columns);
  } else {
    kernel.params.insert(kernel.params.end(),
                         {{"groups", conv.groups},
                          {"group_output_bytes", outputs * element},
                          {"group_stream_bytes", stream.size() / conv.groups}});
  }
  return kernel;
}

}  // namespace thimble::helium
