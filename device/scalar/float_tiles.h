#pragma once

// Float convolutions and products, a few pixels by a block of channels at a time. A table in
// scratch points at each tap of each pixel, or at zeros, so nothing is copied. The weights have,
// for each block: its biases, then its filters side by side. The last block steps back.

#include "conv2d.h"

namespace thimble {
namespace scalar {

// A Product takes the table, an offset to add to its pointers, and `kPixels` pixels or one.
template <int kBlock, bool kDepthwise, bool kFused>
struct FloatProduct {
  static constexpr int32_t kPixels = 4;

  int32_t taps;
  int32_t depth;  // of a tap
  int32_t channels;
  int32_t output_step;
  float lowest;
  float highest;

  void operator()(const float* const* table, int32_t offset, const float* weights, float* output,
                  int32_t pixels) const {
    pixels == 1 ? multiply<1>(table, offset, weights, output)
                : multiply<kPixels>(table, offset, weights, output);
  }

  static float multiply_add(float a, float b, float sum) {
    float product = a * b;
#ifdef __ARM_FP
    // On some cores two instructions are faster than one.
    if (!kFused) __asm__("" : "+t"(product));
#endif
    return sum + product;
  }

  template <int kCount>
  __attribute__((noinline)) void multiply(const float* const* table, int32_t offset,
                                          const float* weights, float* output) const {
    for (int32_t next = 0; next < channels; next += kBlock) {
      const int32_t first = min<int32_t>(next, channels - kBlock);
      float sums[kCount * kBlock];
#pragma GCC unroll 16
      for (int i = 0; i < kCount * kBlock; ++i) sums[i] = weights[i % kBlock];
      weights += kBlock;
      for (const float* const* tap = table; tap != table + taps * kCount; tap += kCount) {
        const float* x[kCount];
#pragma GCC unroll 4
        for (int p = 0; p < kCount; ++p) x[p] = tap[p] + offset + (kDepthwise ? first : 0);
        const float* const end = weights + (kDepthwise ? 1 : depth) * kBlock;
        do {
#pragma GCC unroll 16
          for (int i = 0; i < kCount * kBlock; ++i) {
            sums[i] = multiply_add(x[i / kBlock][kDepthwise ? i % kBlock : 0], weights[i % kBlock],
                                   sums[i]);
          }
#pragma GCC unroll 4
          for (int p = 0; p < kCount; ++p) ++x[p];
          weights += kBlock;
        } while (weights != end);
      }
      const float low = lowest;
      const float high = highest;
      const int32_t step = output_step;
#pragma GCC unroll 16
      for (int i = 0; i < kCount * kBlock; ++i)
        output[i / kBlock * step + first + i % kBlock] = clamp(sums[i], low, high);
    }
  }
};

using FloatTile = void(const float* const* table, int32_t offset, const float* weights,
                       float* output);

// A Product whose loops were written for the layer.
template <int kTilePixels>
struct FloatRoutines {
  static constexpr int32_t kPixels = kTilePixels;

  FloatTile* tile;
  FloatTile* single;

  void operator()(const float* const* table, int32_t offset, const float* weights, float* output,
                  int32_t pixels) const {
    (pixels == 1 ? single : tile)(table, offset, weights, output);
  }
};

template <typename Product>
struct FloatConv {
  ConvAxis y;
  ConvAxis x;
  int32_t input_channels;
  int32_t output_step;  // from pixel to pixel
  int32_t groups;       // 1 for a depthwise Product
  int32_t group_inputs;
  int32_t group_outputs;
  int32_t group_weights;
  const float* weights;
  const float* zeros;  // a pixel of them
  Product product;
};

template <typename Product>
inline void float_conv(const FloatConv<Product>& p, const float* input, float* output,
                       void* scratch, Rows rows) {
  auto* const table = static_cast<const float**>(scratch);
  const int32_t first_row = max<int32_t>(rows.begin * p.y.stride - p.y.pad, 0);
  int32_t out_y = rows.begin;
  int32_t out_x = 0;
  for (int32_t left = (rows.end - rows.begin) * p.x.output; left > 0;) {
    const int32_t pixels = left >= Product::kPixels ? Product::kPixels : 1;
    for (int32_t pixel = 0; pixel < pixels; ++pixel) {
      const float** entry = table + pixel;
      for (int32_t ky = 0; ky < p.y.size; ++ky) {
        const int32_t y = p.y.template source<false>(out_y, ky);
        const auto width = static_cast<uint32_t>(y < 0 ? 0 : p.x.input);
        int32_t x = out_x * p.x.stride - p.x.pad;
        for (int32_t kx = 0; kx < p.x.size; ++kx, x += p.x.dilation, entry += pixels) {
          *entry = static_cast<uint32_t>(x) < width
                       ? input + ((y - first_row) * p.x.input + x) * p.input_channels
                       : p.zeros;
        }
      }
      if (++out_x == p.x.output) {
        out_x = 0;
        ++out_y;
      }
    }
    for (int32_t group = 0; group < p.groups; ++group) {
      p.product(table, group * p.group_inputs, p.weights + group * p.group_weights,
                output + group * p.group_outputs, pixels);
    }
    output += pixels * p.output_step;
    left -= pixels;
  }
}

// A transposed convolution: an ordinary one for each position in a cell of stride by stride
// outputs.
template <typename Conv, int kPhases>
struct FloatPhases {
  struct Phase {
    int32_t row;
    int32_t offset;  // of its first output in that row
    Conv conv;
  };

  int32_t stride;
  int32_t output_row;
  Phase phases[kPhases];
};

// It is given its whole input.
template <typename Conv, int kPhases>
inline void float_conv(const FloatPhases<Conv, kPhases>& p, const float* input, float* output,
                       void* scratch, Rows rows) {
  for (int32_t y = rows.begin; y < rows.end; ++y, output += p.output_row) {
    const int32_t own = y / p.stride;
#pragma GCC unroll 1
    for (const auto& phase : p.phases) {
      if (phase.row != y % p.stride) continue;
      const Conv& conv = phase.conv;
      const int32_t first = max<int32_t>(own - conv.y.pad, 0);
      float_conv(conv, input + first * conv.x.input * conv.input_channels, output + phase.offset,
                 scratch, {own, own + 1});
    }
  }
}

// Its Product has one block of channels, which is packed in scratch. Strides are in elements.
template <typename Product>
struct FloatMatmul {
  int32_t batches;
  int32_t rows;
  int32_t columns;
  int32_t depth;
  int32_t block;
  int32_t a_batch_stride;
  int32_t b_batch_stride;
  int32_t b_column_stride;
  int32_t b_depth_stride;
  float factor;
  Product product;
};

template <typename Product>
inline void float_matmul(const FloatMatmul<Product>& p, const float* a, const float* b,
                         float* output, void* scratch) {
  auto* const weights = static_cast<float*>(scratch);
  const float factor = p.factor;
  for (int32_t batch = 0; batch < p.batches; ++batch) {
    const float* table[Product::kPixels];
    for (int32_t i = 0; i < Product::kPixels; ++i) table[i] = a + min(i, p.rows - 1) * p.depth;
    for (int32_t next = 0; next < p.columns; next += p.block) {
      const int32_t first = min(next, p.columns - p.block);
      for (int32_t n = 0; n < p.block; ++n) {
        const float* const column = b + (first + n) * p.b_column_stride;
        weights[n] = 0;
        for (int32_t k = 0; k < p.depth; ++k)
          weights[(k + 1) * p.block + n] = factor * column[k * p.b_depth_stride];
      }
      for (int32_t m = 0, pixels = 0; m < p.rows; m += pixels) {
        pixels = p.rows - m >= Product::kPixels ? Product::kPixels : 1;
        p.product(table, m * p.depth, weights, output + m * p.columns + first, pixels);
      }
    }
    a += p.a_batch_stride;
    b += p.b_batch_stride;
    output += p.rows * p.columns;
  }
}

}  // namespace scalar
}  // namespace thimble
