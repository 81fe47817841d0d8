#pragma once

// The inner loops of the shortcuts, on eight 32-bit lanes: AVX2's where the host has it.

#include <cstdint>
#include <span>

namespace thimble::host {

inline constexpr int64_t kVectorLanes = 8;

// A part of a row of centred codes: so many pairs, from an offset on.
struct Segment {
  int64_t offset, pairs;
};

// `weights` has a panel for each kVectorLanes columns, `panel_size` apart. In it are, for each pair
// of each segment, the two weights of each column. The sums of row i start at i * stride, and wrap.
void sum_products(std::span<const int16_t* const> rows, std::span<const Segment> segments,
                  const int16_t* weights, int64_t panels, int64_t panel_size, int32_t* sums,
                  int64_t stride);

// For each pixel and each of `channels`, a multiple of kVectorLanes, the sum over the taps of the
// code at the tap's offset times weights[tap, channel].
void sum_by_channel(std::span<const int16_t* const> pixels, std::span<const int64_t> taps,
                    const int16_t* weights, int64_t channels, int32_t* sums);

// Multiplier::apply and what follows it. Each array has a whole number of vectors.
struct Requantization {
  const int32_t* biases;
  const int32_t* mantissas;
  const int32_t* exponents;
  int32_t zero_point, lowest, highest;
};
void requantize(const int32_t* sums, int64_t rows, int64_t stride, int64_t channels,
                const Requantization& by, int8_t* output);

// recurrent::Rescale::apply, plus a bias, for a whole number of vectors.
void rescale_and_add(int32_t* sums, int64_t count, int shift, const int32_t* multipliers,
                     const int32_t* biases);

// Codes less their zero point.
void centre(const int8_t* codes, int64_t count, int32_t zero_point, int16_t* output);

}  // namespace thimble::host
