#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "compiler/lower/kernel.h"
#include "compiler/ops/support/clamp.h"
#include "compiler/ops/support/multiplier.h"
#include "compiler/ops/support/window.h"

namespace thimble {

// The geometry of a Conv2d, TransposedConv2d or Linear as kernels see it: one image. A Linear is a
// 1x1 convolution over the same rows.
struct ConvShape {
  explicit ConvShape(const Layer& layer);

  int64_t input_height, input_width, input_channels;
  int64_t output_height, output_width, output_channels;
  int64_t groups = 1;
  Window window;
  Clamp activation;
  bool per_image = false;  // for Kernel::per_image

  bool is_depthwise() const { return groups == input_channels; }
  // 1x1 with no stride, padding or groups: the pixels of any row range are one matrix.
  bool is_pointwise() const { return groups == 1 && window == Window{}; }
  // The products in one output value.
  int64_t depth() const { return window.taps() * input_channels / groups; }
  int64_t output_pixels() const { return output_height * output_width; }
  // The share of the window's rows, and of its columns, that lie in the padding.
  double padded_rows() const;
  double padded_columns() const;
  // The tuned kernels step through the input and its padding by 32-bit counts of bytes.
  bool offsets_fit() const;
};

inline Refusal offsets_too_far() { return {"needs a smaller stride, dilation or padding"}; }

// From the price of one image to that of the batch.
Kernel for_all_images(const Layer& layer, Kernel kernel);

// What a sum can be for any input, bias included.
struct SumRange {
  int64_t least = 0;
  int64_t most = 0;

  int64_t bound() const { return std::max(-least, most); }
};

// A quantized one, with every constant worked out.
struct Convolution : ConvShape {
  explicit Convolution(const Layer& layer);

  DType dtype;  // of both input and output: Int8 or Int16
  int32_t input_zero_point, output_zero_point;
  CodeRange clamp;
  Array weights;  // int8 [O, kH, kW, C / groups]; may hold -128
  std::vector<int64_t> bias;
  std::vector<Multiplier> multipliers;  // one for each output channel
  // For a descriptor that `takes_table`: int8 [256]. In place of a code that the members above
  // give, the kernel stores table[code + 128].
  std::optional<Array> table;

  std::span<const int8_t> filter(int64_t channel) const {
    return weights.values<int8_t>().subspan(channel * depth(), depth());
  }
  // For 8 bits: the bias for a sum of raw codes, in which padding holds the input's zero point.
  // Sums wrap in 32 bits, here and in the reference.
  int32_t folded_bias(int64_t channel) const;
  SumRange sum_range(int64_t channel) const;
};

}  // namespace thimble
