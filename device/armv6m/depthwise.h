#pragma once

// Depthwise convolutions for cores without vectors, with or without the DSP extension. A routine
// written for the layer computes one output row straight from the input, a few neighbouring pixels
// of one channel at a time, so that each input that it loads serves several taps.

#include "../copy.h"
#include "weights.h"

namespace thimble {
namespace armv6m {

// One row of the window. The routine moves along it by steps that it masks: a row of padding is
// only as long as one group of pixels needs, and stays where it is.
struct WindowRow {
  const void* input;
  int32_t step_mask;
};

using DepthwiseRow = void(const int8_t* weights, void* output, const WindowRow* rows,
                          const int8_t* lookup);

struct Depthwise {
  Table weights;
  Table lookup;  // that the outputs go through, if any
  int32_t input_height;
  int32_t size;
  int32_t stride;
  int32_t dilation;
  int32_t pad;
  int32_t input_row_bytes;
  int32_t output_row_bytes;
  int32_t padding_words;
  int32_t padding_word;
  DepthwiseRow* row;
};

// The rest of the scratch holds a WindowRow for each row of the window, then the padding.
inline void depthwise(const Depthwise& p, const void* input, void* output, void* scratch,
                      Rows rows) {
  const int8_t* lookup = p.lookup.open(scratch);
  scratch = p.lookup.rest_of(scratch);
  const int8_t* weights = p.weights.open(scratch);
  auto* window = static_cast<WindowRow*>(p.weights.rest_of(scratch));
  void* padding = window + p.size;
  bool filled = false;
  const int32_t first = max<int32_t>(rows.begin * p.stride - p.pad, 0);
  auto* to = static_cast<int8_t*>(output);
  for (int32_t row = rows.begin; row < rows.end; ++row, to += p.output_row_bytes) {
    int32_t y = row * p.stride - p.pad;
    for (int32_t k = 0; k < p.size; ++k, y += p.dilation) {
      if (y >= 0 && y < p.input_height) {
        window[k] = {static_cast<const int8_t*>(input) + (y - first) * p.input_row_bytes, -1};
        continue;
      }
      if (!filled) fill_words(padding, static_cast<uint32_t>(p.padding_word), p.padding_words);
      filled = true;
      window[k] = {padding, 0};
    }
    p.row(weights, to, window, lookup);
  }
}

// An image of one column, taken as one row, so that the pixels of a group are rows of the tensor.
struct Depthwise1d {
  Table weights;
  Table lookup;  // that the outputs go through, if any
  int32_t input_length;
  int32_t span;
  int32_t stride;
  int32_t pad;
  int32_t input_pixel_bytes;
  int32_t output_pixel_bytes;
  int32_t padding_word;
  int32_t group_pixels;
  DepthwiseRow* group;
  DepthwiseRow* single;
};

// Puts pixels that run into the padding together with it in the scratch, and returns their address.
inline const void* pad_pixels(const Depthwise1d& p, const int8_t* input, int32_t first, Rows pixels,
                              void* scratch) {
  const int32_t bytes = p.input_pixel_bytes;
  fill_words(scratch, static_cast<uint32_t>(p.padding_word),
             ((pixels.end - pixels.begin) * bytes + 6) / 4);
  // Aligned as the pixels would be, so that they are copied in words.
  auto* to = static_cast<int8_t*>(scratch) +
             ((reinterpret_cast<uintptr_t>(input) + (pixels.begin - first) * bytes) & 3);
  const int32_t begin = max<int32_t>(pixels.begin, 0);
  const int32_t end = min(pixels.end, p.input_length);
  if (begin < end) {
    copy_down(to + (begin - pixels.begin) * bytes, input + (begin - first) * bytes,
              (end - begin) * bytes);
  }
  return to;
}

inline void depthwise1d(const Depthwise1d& p, const void* input, void* output, void* scratch,
                        Rows rows) {
  const int32_t first = max<int32_t>(rows.begin * p.stride - p.pad, 0);
  const int8_t* lookup = p.lookup.open(scratch);
  scratch = p.lookup.rest_of(scratch);
  const int8_t* weights = p.weights.open(scratch);
  const auto* from = static_cast<const int8_t*>(input);
  auto* to = static_cast<int8_t*>(output);
  for (int32_t row = rows.begin; row < rows.end;) {
    const int32_t pixels = rows.end - row >= p.group_pixels ? p.group_pixels : 1;
    const int32_t begin = row * p.stride - p.pad;
    const int32_t end = begin + (pixels - 1) * p.stride + p.span;
    const bool inside = begin >= 0 && end <= p.input_length;
    const WindowRow window = {
        inside ? from + (begin - first) * p.input_pixel_bytes
               : pad_pixels(p, from, first, {begin, end}, p.weights.rest_of(scratch)),
        -1};
    (pixels == 1 ? p.single : p.group)(weights, to, &window, lookup);
    row += pixels;
    to += pixels * p.output_pixel_bytes;
  }
}

}  // namespace armv6m
}  // namespace thimble
