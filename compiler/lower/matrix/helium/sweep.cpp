#include "compiler/lower/matrix/helium/sweep.h"

#include <algorithm>
#include <numeric>

#include "compiler/machine/compiled.h"

namespace thimble::helium {

PackedStream PlacedConvolution::start_stream() const {
  PackedStream stream;
  for (int64_t byte = 0; table && byte < kTableBytes; ++byte)
    stream.put(table->values<int8_t>()[byte ^ 128]);
  return stream;
}

int64_t most_pass_rows(const Layer& layer, const PlacedConvolution& conv) {
  const int64_t lead = layer.scratch_budget / 4;
  // The larger tensor is there whole, so it is rows of the smaller that count.
  const int64_t input_step =
      conv.window.y.stride * conv.input_width * conv.input_channels * byte_size(conv.dtype);
  return layer.input().bytes() <= lead ? conv.output_height
                                       : 1 + lead / std::min(input_step, conv.row_stride);
}

Sweep::Sweep(const PlacedConvolution& conv) : conv_(conv) {
  const WindowAxis& x = conv.window.x;
  const int64_t pixel_bytes = conv.input_channels * byte_size(conv.dtype);
  const int64_t spacing = x.size == 1 ? x.stride : x.dilation;
  const int64_t shared = std::gcd(spacing, x.stride);
  tall_ = conv.output_width == 1 && x.size == 1 && x.pad_before == 0;
  phases_ = spacing / shared;
  advance = x.stride / shared;
  column_step = (tall_ ? conv.window.y.stride * conv.input_width : spacing) * pixel_bytes;
  pixel_step = tall_ ? conv.row_stride : phases_ * conv.pixel_stride;
}

int64_t Sweep::width() const {
  return tall_ ? conv_.output_height : ceil_div(conv_.output_width, phases_);
}

void Sweep::cut(int64_t most_columns, int64_t tile) {
  const WindowAxis& x = conv_.window.x;
  int64_t longest = width();
  if (columns_for(longest) > most_columns) {
    const int64_t fit = std::max(tile, ((most_columns - x.size) / advance + 1) / tile * tile);
    longest = std::min(longest, round_up(ceil_div(longest, ceil_div(longest, fit)), tile));
  }
  if (tall_) {
    strips = {{0, 0, 0, longest, 0, longest}};
    return;
  }
  strips.clear();
  const int64_t pixel_bytes = conv_.input_channels * byte_size(conv_.dtype);
  const int64_t spacing = column_step / pixel_bytes;
  for (int64_t phase = 0; phase < phases_; ++phase) {
    for (int64_t out = phase; out < conv_.output_width; out += longest * phases_) {
      Strip strip{.output = out * conv_.pixel_stride,
                  .pixels = std::min(longest, ceil_div(conv_.output_width - out, phases_))};
      for (int64_t column = 0; column < columns_for(strip.pixels); ++column) {
        const int64_t in = x.tap(out, 0) + column * spacing;
        if (in < 0) {
          ++strip.before;
        } else if (in >= conv_.input_width) {
          ++strip.after;
        } else if (strip.columns++ == 0) {
          strip.source = in * pixel_bytes;
        }
      }
      strips.push_back(strip);
    }
  }
}

Fields Sweep::fields(int64_t column_bytes) const {
  std::vector<int32_t> words;
  for (const Strip& strip : strips) {
    for (const int64_t word : {strip.source, strip.output, strip.before * column_bytes,
                               strip.columns, strip.after * column_bytes, strip.pixels}) {
      words.push_back(static_cast<int32_t>(word));
    }
  }
  const WindowAxis& y = conv_.window.y;
  return {{"height", conv_.input_height},
          {"taps", y.size},
          {"stride", y.stride},
          {"dilation", y.dilation},
          {"pad", y.pad_before},
          {"input_row_bytes", conv_.input_width * conv_.input_channels * byte_size(conv_.dtype)},
          {"output_row_bytes", conv_.row_stride},
          {"merged_rows", merged_rows()},
          {"column_bytes", column_bytes},
          {"zero_point", conv_.input_zero_point},
          {"strip_count", strips.size()},
          {"strips", table(words)}};
}

std::vector<int64_t> Sweep::runs() const {
  std::vector<int64_t> pixels;
  for (const Strip& strip : strips) pixels.push_back(strip.pixels);
  if (tall_) pixels.insert(pixels.end(), {1, 2});
  return pixels;
}

double Sweep::cycles(const Target& target, int64_t column_bytes,
                     const std::function<double(int64_t columns, int64_t pixels)>& visit) const {
  const double glue = machine::glue_cycles(target, tall_ ? 60 : 35);
  if (!tall_) {
    double row = glue;
    double padding = 0;
    for (const Strip& strip : strips) {
      row += visit(strip.columns, strip.pixels);
      padding += static_cast<double>((strip.before + strip.after) * column_bytes) / 8;
    }
    // A lone strip keeps its padding.
    return conv_.output_height * row + (strips.size() > 1 ? conv_.output_height : 1) * padding;
  }
  // Rows go together only while the same taps lie inside the input.
  const WindowAxis& y = conv_.window.y;
  const int64_t edge_rows = std::clamp<int64_t>(
      ceil_div(y.pad_before, y.stride) + ceil_div(y.pad_after, y.stride), 0, conv_.output_height);
  const auto in_runs = [&](int64_t rows, int64_t most) {
    const int64_t whole = rows / most, rest = rows % most;
    return whole * (glue + visit(most, most)) + (rest == 0 ? 0 : glue + visit(rest, rest));
  };
  return in_runs(edge_rows, std::min(ceil_div(y.dilation, y.stride), merged_rows())) +
         in_runs(conv_.output_height - edge_rows, merged_rows());
}

}  // namespace thimble::helium
