#pragma once

// Convolutions and linear layers for cores without vectors, with or without the DSP extension.
//
// The inputs of a strip of output pixels are gathered into a tile, in the form that the core
// multiplies fastest. A routine written for the layer then multiplies the tile by the weights. Each
// kind of `Tile` comes with a fill_tile() of its own.

#include "weights.h"

namespace thimble {
namespace armv6m {

using Gather = void(const void* input, void* tile, int32_t pixels);
// For one output row: the rows of the window that are not in the padding, and their bias.
struct WindowRows {
  int8_t begin;
  int8_t end;
  int8_t bias;
};

// `rows` is null unless the routine was written to leave any out.
using Multiply = void(const int8_t* weights, const void* tile, void* output, int32_t pixels,
                      int32_t channels, const WindowRows* rows, const int8_t* lookup);

struct PointwiseConv {
  int32_t row_pixels;
  int32_t strip_pixels;
  int32_t input_channels;
  int32_t output_channels;
  Chunks weights;
  Gather* gather;
  Multiply* multiply;
};

template <typename T>
inline void pointwise_conv(const PointwiseConv& p, const T* input, T* output, void* scratch,
                           Rows rows) {
  ChunkWalk walk(p.weights, scratch);
  const int32_t count = (rows.end - rows.begin) * p.row_pixels;
  do {
    for (int32_t done = 0; done < count; done += p.strip_pixels) {
      const int32_t pixels = min(count - done, p.strip_pixels);
      p.gather(input + done * p.input_channels, walk.tile(), pixels);
      T* const to = output + done * p.output_channels;
      walk.turn(0, [&](const int8_t* weights, int32_t first, int32_t channels) {
        p.multiply(weights, walk.tile(), to + first, pixels, channels, nullptr, walk.lookup());
      });
    }
  } while (walk.next_round());
}

struct StripAxis {
  int32_t input;
  int32_t size;
  int32_t stride;
  int32_t dilation;
  int32_t pad;

  int32_t start(int32_t output) const { return output * stride - pad; }
};

struct Strip {
  int32_t y;
  int32_t x;
  int32_t pixels;
  Rows window;  // those of its rows that are multiplied
};

template <typename Tile>
struct StripConv {
  StripAxis y;
  StripAxis x;
  int32_t output_width;
  int32_t input_channels;
  int32_t output_step;  // elements from one output pixel to the next
  int32_t groups;
  int32_t group_inputs;
  int32_t group_outputs;
  int32_t group_weight_bytes;
  int32_t strip_pixels;
  int32_t strip_rows;  // more than 1 only if a strip is whole rows, and there is one group
  int32_t row_tile_bytes;
  int32_t zero_point;
  const int8_t* window_rows;  // a WindowRows for each output row, or null
  Chunks weights;
  Gather* gather;
  Multiply* multiply;
  Tile tile;

  const WindowRows* window_at(int32_t row) const {
    return window_rows == nullptr ? nullptr
                                  : reinterpret_cast<const WindowRows*>(window_rows) + row;
  }
};

// Some pixels of `height` output rows; `output` is at the first. `origin` is the offset that
// `input` has in the whole image.
template <typename T, typename Tile>
inline void convolve_strip(const StripConv<Tile>& p, ChunkWalk& walk, const T* input,
                           int32_t origin, Strip strip, int32_t height, T* output) {
  for (int32_t group = 0; group < p.groups; ++group, output += p.group_outputs) {
    for (Strip row = strip; row.y < strip.y + height; ++row.y) {
      if (const WindowRows* window = p.window_at(row.y)) row.window = {window->begin, window->end};
      fill_tile(p, input, origin - group * p.group_inputs, row,
                walk.tile() + (row.y - strip.y) * p.row_tile_bytes);
    }
    walk.turn(group * p.group_weight_bytes,
              [&](const int8_t* weights, int32_t first, int32_t channels) {
                for (int32_t i = 0; i < height; ++i) {
                  p.multiply(weights, walk.tile() + i * p.row_tile_bytes,
                             output + first + i * p.output_width * p.output_step, strip.pixels,
                             channels, p.window_at(strip.y + i), walk.lookup());
                }
              });
  }
}

template <typename T, typename Tile>
inline void convolve(const StripConv<Tile>& p, const T* input, int32_t origin, Rows rows,
                     Rows columns, T* output, void* scratch) {
  ChunkWalk walk(p.weights, scratch);
  do {
    for (int32_t y = rows.begin; y < rows.end; y += p.strip_rows) {
      for (int32_t x = columns.begin; x < columns.end; x += p.strip_pixels) {
        convolve_strip(
            p, walk, input, origin, {y, x, min(columns.end - x, p.strip_pixels), {0, p.y.size}},
            min(rows.end - y, p.strip_rows),
            output + ((y - rows.begin) * p.output_width + x - columns.begin) * p.output_step);
      }
    }
  } while (walk.next_round());
}

template <typename T, typename Tile>
inline void conv2d(const StripConv<Tile>& p, const T* input, T* output, void* scratch, Rows rows) {
  const int32_t origin = max<int32_t>(p.y.start(rows.begin), 0) * p.x.input * p.input_channels;
  convolve(p, input, origin, rows, {0, p.output_width}, output, scratch);
}

// An image of one column, described as one row: its rows are then columns.
template <typename T, typename Tile>
inline void conv1d(const StripConv<Tile>& p, const T* input, T* output, void* scratch, Rows rows) {
  const int32_t origin = max<int32_t>(p.x.start(rows.begin), 0) * p.input_channels;
  convolve(p, input, origin, {0, 1}, rows, output, scratch);
}

// A transposed convolution is an ordinary one for each remainder of the output's row and column by
// the strides.
template <typename Tile, int kPhases>
struct TransposedConv {
  int32_t stride_y;
  int32_t stride_x;
  int32_t output_width;
  int32_t output_channels;
  StripConv<Tile> phases[kPhases];
};

template <typename T, typename Tile, int kPhases>
inline void transposed_conv2d(const TransposedConv<Tile, kPhases>& p, const T* input, T* output,
                              void* scratch, Rows rows) {
  for (int32_t y = rows.begin; y < rows.end; ++y, output += p.output_width * p.output_channels) {
    for (int32_t x = 0; x < p.stride_x; ++x) {
      const StripConv<Tile>& phase = p.phases[y % p.stride_y * p.stride_x + x];
      convolve(phase, input, 0, {y / p.stride_y, y / p.stride_y + 1}, {0, phase.output_width},
               output + x * p.output_channels, scratch);
    }
  }
}

template <typename T, typename Tile, int kPhases>
inline void transposed_conv1d(const TransposedConv<Tile, kPhases>& p, const T* input, T* output,
                              void* scratch, Rows rows) {
  for (int32_t y = rows.begin; y < min(rows.end, rows.begin + p.stride_x); ++y) {
    const int32_t first = y / p.stride_x;
    convolve(p.phases[y % p.stride_x], input, 0, {0, 1},
             {first, first + (rows.end - y + p.stride_x - 1) / p.stride_x},
             output + (y - rows.begin) * p.output_channels, scratch);
  }
}

}  // namespace armv6m
}  // namespace thimble
