#pragma once

// Dense and depthwise convolutions for when flash is short: one function serves every shape, and
// the tables hold nothing but the weights and 9 bytes a channel. It takes four channels at a time,
// and only the taps that lie in the image.

#include "conv2d.h"
#include "nibbles.h"

namespace thimble {
namespace scalar {

// The weights are [blocks, kH, kW, inputs, 4 channels]. The last block steps back to end at the
// last channel.
template <typename T>
struct SharedConv {
  ConvAxis y;
  ConvAxis x;
  int32_t input_channels;
  int32_t output_channels;
  int32_t input_zero_point;
  const int8_t* weights;
  typename Products<T>::Finish finish;
};

// The taps [first, end) of an output position, and the input position of the first.
struct InnerTaps {
  int32_t first;
  int32_t end;
  int32_t at;

  InnerTaps(const ConvAxis& axis, int32_t position)
      : first(0), end(axis.size), at(position * axis.stride - axis.pad) {
    while (end > 0 && at + (end - 1) * axis.dilation >= axis.input) --end;
    for (; first < end && at < 0; ++first) at += axis.dilation;
  }
};

template <bool kNibbles>
inline int32_t weight_of(const int8_t* four, int32_t channel) {
  return kNibbles ? nibble_at(four, channel) : four[channel];
}

template <typename T, bool kDepthwise, bool kNibbles>
inline void shared_conv(const SharedConv<T>& p, const T* input, T* output, Rows rows) {
  using Sum = typename Products<T>::Sum;
  constexpr int32_t kStep = kNibbles ? 2 : 4;
  const int32_t tap_bytes = kStep * (kDepthwise ? 1 : p.input_channels);
  const int32_t block_bytes = p.y.size * p.x.size * tap_bytes;
  const int32_t first_row = max<int32_t>(rows.begin * p.y.stride - p.y.pad, 0);
  const int32_t zero = p.input_zero_point;
  for (int32_t out_y = rows.begin; out_y < rows.end; ++out_y) {
    const InnerTaps y(p.y, out_y);
    for (int32_t out_x = 0; out_x < p.x.output; ++out_x, output += p.output_channels) {
      const InnerTaps x(p.x, out_x);
      const int32_t corner = ((y.at - first_row) * p.x.input + x.at) * p.input_channels;
      int32_t block = (y.first * p.x.size + x.first) * tap_bytes;
      for (int32_t next = 0; next < p.output_channels; next += 4, block += block_bytes) {
        const int32_t channel = min(next, p.output_channels - 4);
        Sum a = 0, b = 0, c = 0, d = 0;
        for (int32_t row = 0; row < y.end - y.first && x.first < x.end; ++row) {
          const int8_t* weights = p.weights + block + row * p.x.size * tap_bytes;
          const int8_t* const row_end = weights + (x.end - x.first) * tap_bytes;
          int32_t at = corner + row * p.y.dilation * p.x.input * p.input_channels;
          for (; weights != row_end; at += p.x.dilation * p.input_channels) {
            const T* values = input + at + (kDepthwise ? channel : 0);
            const int8_t* const tap_end = weights + tap_bytes;
            do {
              a += Products<T>::multiply(values[0] - zero, weight_of<kNibbles>(weights, 0));
              b += Products<T>::multiply(values[kDepthwise ? 1 : 0] - zero,
                                         weight_of<kNibbles>(weights, 1));
              c += Products<T>::multiply(values[kDepthwise ? 2 : 0] - zero,
                                         weight_of<kNibbles>(weights, 2));
              d += Products<T>::multiply(values[kDepthwise ? 3 : 0] - zero,
                                         weight_of<kNibbles>(weights, 3));
              ++values;
              weights += kStep;
            } while (!kDepthwise && weights != tap_end);
          }
        }
        const Sum sums[] = {a, b, c, d};
        // At -O3 each copy of the rescale would take flash.
#pragma GCC unroll 1
        for (int32_t i = 0; i < 4; ++i)
          output[channel + i] = Products<T>::finish(p.finish, channel + i, sums[i]);
      }
    }
  }
}

}  // namespace scalar
}  // namespace thimble
