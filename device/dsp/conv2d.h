#pragma once

// Convolutions and linear layers for cores with the DSP extension.
//
// The inputs of a strip of output pixels are widened to 16 bits in a tile, column after column,
// so that each window is contiguous and neighbours share their common columns. A routine written
// for the layer then multiplies the tile by the weights.

#include "../kernel.h"

namespace thimble::dsp {

using Widen = void(const void* input, int16_t* tile, int32_t pixels);
using Fill = void(int32_t value, int16_t* tile, int32_t pixels);
using Multiply = void(const int8_t* weights, const int16_t* tile, void* output, int32_t pixels);

struct PointwiseConv {
  int32_t row_pixels;
  int32_t strip_pixels;
  int32_t input_channels;
  int32_t output_channels;
  const int8_t* weights;
  Widen* widen;
  Multiply* multiply;
};

template <typename T>
inline void pointwise_conv(const PointwiseConv& p, const T* input, T* output, void* scratch,
                           Rows rows) {
  auto* tile = static_cast<int16_t*>(scratch);
  for (int32_t left = (rows.end - rows.begin) * p.row_pixels; left > 0; left -= p.strip_pixels) {
    const int32_t pixels = min(left, p.strip_pixels);
    p.widen(input, tile, pixels);
    p.multiply(p.weights, tile, output, pixels);
    input += pixels * p.input_channels;
    output += pixels * p.output_channels;
  }
}

struct StripAxis {
  int32_t input;
  int32_t size;
  int32_t stride;
  int32_t dilation;
  int32_t pad;

  int32_t start(int32_t output) const { return output * stride - pad; }
};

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
  // Each row of the window brings `runs` runs of input pixels, `run_stride` apart: one that all
  // taps share, or one for each tap. A run has run_growth * pixels + run_extra of them.
  int32_t runs;
  int32_t run_stride;
  int32_t run_growth;
  int32_t run_extra;
  int32_t tap_slots;     // from a run's place in the tile to the next run's
  int32_t column_slots;  // from one pixel of a run to the next
  int32_t zero_point;
  const int8_t* weights;
  Widen* widen;
  Fill* fill;
  Multiply* multiply;
};

// `origin` is the offset that `input` has in the whole image.
template <typename T>
inline void fill_tile(const StripConv& p, const T* input, int32_t origin, int32_t out_y,
                      int32_t out_x, int32_t pixels, int16_t* tile) {
  const int32_t count = p.run_growth * pixels + p.run_extra;
  for (int32_t run = 0; run < p.runs; ++run) {
    const int32_t x = p.x.start(out_x) + run * p.x.dilation;
    // The pixels from `first` up to `stop` are in the image.
    const int32_t first = clamp<int32_t>((p.run_stride - 1 - x) / p.run_stride, 0, count);
    const int32_t stop = clamp((p.x.input - x + p.run_stride - 1) / p.run_stride, first, count);
    for (int32_t ky = 0; ky < p.y.size; ++ky, tile += p.tap_slots) {
      const int32_t y = p.y.start(out_y) + ky * p.y.dilation;
      if (y < 0 || y >= p.y.input || first == stop) {
        p.fill(p.zero_point, tile, count);
        continue;
      }
      const int32_t pixel = y * p.x.input + x + first * p.run_stride;
      if (first > 0) p.fill(p.zero_point, tile, first);
      p.widen(input + (pixel * p.input_channels - origin), tile + first * p.column_slots,
              stop - first);
      if (stop < count) p.fill(p.zero_point, tile + stop * p.column_slots, count - stop);
    }
  }
}

// Some columns of one output row; `output` is at the first.
template <typename T>
inline void convolve_columns(const StripConv& p, const T* input, int32_t origin, int32_t y,
                             Rows columns, T* output, void* scratch) {
  auto* tile = static_cast<int16_t*>(scratch);
  for (int32_t x = columns.begin; x < columns.end; x += p.strip_pixels) {
    const int32_t pixels = min(columns.end - x, p.strip_pixels);
    for (int32_t group = 0; group < p.groups; ++group) {
      fill_tile(p, input, origin - group * p.group_inputs, y, x, pixels, tile);
      p.multiply(p.weights + group * p.group_weight_bytes, tile,
                 output + (x - columns.begin) * p.output_step + group * p.group_outputs, pixels);
    }
  }
}

template <typename T>
inline void conv2d(const StripConv& p, const T* input, T* output, void* scratch, Rows rows) {
  const int32_t origin = max<int32_t>(p.y.start(rows.begin), 0) * p.x.input * p.input_channels;
  for (int32_t y = rows.begin; y < rows.end; ++y, output += p.output_width * p.output_step) {
    convolve_columns(p, input, origin, y, {0, p.output_width}, output, scratch);
  }
}

// An image of one column, described as one row: its rows are then columns.
template <typename T>
inline void conv1d(const StripConv& p, const T* input, T* output, void* scratch, Rows rows) {
  const int32_t origin = max<int32_t>(p.x.start(rows.begin), 0) * p.input_channels;
  convolve_columns(p, input, origin, 0, rows, output, scratch);
}

// A transposed convolution is an ordinary one for each remainder of the output's row and column by
// the strides.
template <int kPhases>
struct TransposedConv {
  int32_t stride_y;
  int32_t stride_x;
  int32_t output_width;
  int32_t output_channels;
  StripConv phases[kPhases];
};

template <typename T, int kPhases>
inline void transposed_conv2d(const TransposedConv<kPhases>& p, const T* input, T* output,
                              void* scratch, Rows rows) {
  for (int32_t y = rows.begin; y < rows.end; ++y, output += p.output_width * p.output_channels) {
    for (int32_t x = 0; x < p.stride_x; ++x) {
      const StripConv& phase = p.phases[y % p.stride_y * p.stride_x + x];
      convolve_columns(phase, input, 0, y / p.stride_y, {0, phase.output_width},
                       output + x * p.output_channels, scratch);
    }
  }
}

template <typename T, int kPhases>
inline void transposed_conv1d(const TransposedConv<kPhases>& p, const T* input, T* output,
                              void* scratch, Rows rows) {
  for (int32_t y = rows.begin; y < min(rows.end, rows.begin + p.stride_x); ++y) {
    const int32_t first = y / p.stride_x;
    convolve_columns(p.phases[y % p.stride_x], input, 0, 0,
                     {first, first + (rows.end - y + p.stride_x - 1) / p.stride_x},
                     output + (y - rows.begin) * p.output_channels, scratch);
  }
}

}  // namespace thimble::dsp
