#pragma once

// The tile of dsp.triples: for each three pixels, two words for each value of their windows.

#include "../armv6m/strips.h"
#include "../copy.h"

namespace thimble {
namespace dsp {

// A window is gathered a row at a time. Behind the tile is room for the inputs of one such row of
// the strip, with their padding.
struct TripleTile {
  int32_t piece_bytes;  // in the tile, for a row of three windows
  int32_t padding_word;
};

// Puts `count` pixels from column `x` on together with their padding, and returns their address.
// `row` is the offset of the row's first pixel, and `width` is 0 if the row is padding.
inline const int8_t* pad_row(const armv6m::StripConv<TripleTile>& p, const int8_t* input,
                             int32_t row, int32_t width, int32_t x, int32_t count, int8_t* room) {
  const int32_t bytes = p.input_channels;
  const auto word = static_cast<uint32_t>(p.tile.padding_word);
  const int32_t first = clamp<int32_t>(-x, 0, count);
  const int32_t stop = clamp(width - x, first, count);
  // Aligned as the pixels would be, so that they are copied in words.
  const auto skew =
      static_cast<int32_t>((reinterpret_cast<uintptr_t>(input) + row + x * bytes) & 3);
  const int32_t after = (skew + stop * bytes) / 4;
  if (first > 0) fill_words(room, word, (skew + first * bytes + 3) / 4);
  if (stop < count) fill_words(room + 4 * after, word, (skew + count * bytes + 3) / 4 - after);
  if (first < stop) {
    copy_down(room + skew + first * bytes, input + (row + (x + first) * bytes),
              (stop - first) * bytes);
  }
  return room + skew;
}

inline void fill_tile(const armv6m::StripConv<TripleTile>& p, const int8_t* input, int32_t origin,
                      armv6m::Strip strip, void* scratch) {
  auto* to = static_cast<int8_t*>(scratch);
  int8_t* const room = to + (strip.pixels + 2) / 3 * p.y.size * p.tile.piece_bytes;
  const int32_t x = p.x.start(strip.x);
  const int32_t count = (strip.pixels - 1) * p.x.stride + p.x.size;
  for (int32_t ky = 0; ky < p.y.size; ++ky, to += p.tile.piece_bytes) {
    const int32_t y = p.y.start(strip.y) + ky * p.y.dilation;
    const bool inside = y >= 0 && y < p.y.input;
    const int32_t row = inside ? y * p.x.input * p.input_channels - origin : 0;
    p.gather(inside && x >= 0 && x + count <= p.x.input
                 ? input + (row + x * p.input_channels)
                 : pad_row(p, input, row, inside ? p.x.input : 0, x, count, room),
             to, strip.pixels);
  }
}

}  // namespace dsp
}  // namespace thimble
