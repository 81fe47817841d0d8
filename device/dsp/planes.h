#pragma once

// Depthwise convolution, a few channels at a time. Their inputs are first split into planes of
// 16-bit values, so that one load brings two neighbours, and the output may replace the input.

#include "../armv6m/weights.h"

namespace thimble {
namespace dsp {

using SplitPlanes = void(const void* input, void* planes, int32_t quads);
using ConvolvePlanes = void(const int8_t* weights, const void* planes, void* output,
                            int32_t channels, const int8_t* lookup);

struct Planes {
  armv6m::Table lookup;  // that the outputs go through, if any
  const int8_t* weights;
  int32_t channel_bytes;  // of the weights
  int32_t channels;
  int32_t chunk_channels;  // a multiple of 4
  SplitPlanes* split;
  ConvolvePlanes* convolve;
};

template <typename T>
inline void planes(const Planes& p, const T* input, T* output, void* scratch) {
  const int8_t* lookup = p.lookup.open(scratch);
  auto* words = static_cast<int32_t*>(p.lookup.rest_of(scratch));
  for (int32_t first = 0; first < p.channels; first += p.chunk_channels) {
    const int32_t count = min(p.channels - first, p.chunk_channels);
    // Channels are split in fours, so the last may bring some again.
    const int32_t again = -count & 3;
    p.split(input + first - again, words, (count + again) / 4);
    p.convolve(p.weights + first * p.channel_bytes, words + again, output + first, count, lookup);
  }
}

}  // namespace dsp
}  // namespace thimble
