#pragma once

// Convolutions by Winograd's F(2x2, 3x3), or F(2, 3) down the rows alone. A patch of 4 x 4 inputs
// (4 x 1) gives 2 x 2 outputs (2 x 1). Patches are transformed into the tile in groups, and the
// weights as they are staged.

#include "../armv6m/weights.h"
#include "../copy.h"

namespace thimble {
namespace dsp {

using Spread = void(const int8_t* patch, int32_t row_bytes, void* tile);
using MultiplyPatches = void(const int8_t* weights, const void* tile, int8_t* output,
                             int32_t groups, int32_t channels, const int8_t* lookup);

struct Winograd {
  int32_t input_height;
  int32_t input_width;
  int32_t input_channels;
  int32_t output_width;
  int32_t output_channels;
  int32_t pad_top;
  int32_t pad_left;
  int32_t padding_word;
  int32_t patch_width;
  int32_t step;  // the output columns of a patch
  int32_t group_patches;
  int32_t strip_groups;
  int32_t group_bytes;  // in the tile; its end says where each patch's two rows of outputs go
  armv6m::Chunks weights;
  Spread* spread;
  MultiplyPatches* multiply;
};

// The patch whose corner is at row `y` of the `height` that `input` has, and column `x`. One that
// runs into the padding is written out in `spare` first.
inline void spread_patch(const Winograd& p, const int8_t* input, int32_t height, int32_t y,
                         int32_t x, int8_t* spare, void* tile) {
  const int32_t pixel = p.input_channels;
  const int32_t row_bytes = p.input_width * pixel;
  if (y >= 0 && y + 4 <= height && x >= 0 && x + p.patch_width <= p.input_width)
    return p.spread(input + y * row_bytes + x * pixel, row_bytes, tile);
  const auto padding = static_cast<uint32_t>(p.padding_word);
  const int32_t begin = clamp<int32_t>(-x, 0, p.patch_width) * pixel;
  const int32_t end = clamp<int32_t>(p.input_width - x, 0, p.patch_width) * pixel;
  const int32_t bytes = p.patch_width * pixel;
  for (int8_t* to = spare; to != spare + 4 * bytes; to += bytes, ++y) {
    const bool inside = y >= 0 && y < height && begin < end;
    const int32_t rest = inside ? end : 0;
    if (inside && begin > 0) fill_words(to, padding, begin / 4);
    if (inside) copy_down(to + begin, input + (y * row_bytes + x * pixel + begin), end - begin);
    if (rest < bytes) fill_words(to + rest, padding, (bytes - rest) / 4);
  }
  p.spread(spare, bytes, tile);
}

// The scratch holds the staged weights, room for one patch, and the tile.
inline void winograd(const Winograd& p, const int8_t* input, int8_t* output, void* scratch,
                     Rows rows) {
  using Offset [[gnu::may_alias]] = int32_t;
  armv6m::ChunkWalk walk(p.weights, scratch);
  int8_t* const tile = walk.tile() + 4 * p.patch_width * p.input_channels;
  const int32_t first = max<int32_t>(rows.begin - p.pad_top, 0);
  const int32_t height = min<int32_t>(rows.end - p.pad_top + 2, p.input_height) - first;
  const int32_t row_bytes = p.output_width * p.output_channels;
  for (int32_t y = rows.begin, column = 0; y < rows.end;) {
    int32_t groups = 0;
    for (int8_t* group = tile; groups < p.strip_groups && y < rows.end; ++groups) {
      Offset* places = reinterpret_cast<Offset*>(group + p.group_bytes) - 2 * p.group_patches;
      for (int32_t lane = 0; lane < p.group_patches; ++lane, places += 2) {
        // At an odd width the last patch overlaps its neighbour. A missing second row is stored
        // where the first then goes.
        const int32_t x = min(column, p.output_width - p.step);
        spread_patch(p, input, height, y - p.pad_top - first, x - p.pad_left, walk.tile(),
                     group + 4 * lane);
        places[0] = (y - rows.begin) * row_bytes + x * p.output_channels;
        places[1] = places[0] + (y + 1 < rows.end ? row_bytes : 0);
        // The last patch fills what is left of its group.
        if (column + p.step < p.output_width) {
          column += p.step;
        } else if (lane + 1 == p.group_patches || y + 2 < rows.end) {
          column = 0;
          y += 2;
        }
      }
      group += p.group_bytes;
    }
    walk.turn(0, [&](const int8_t* weights, int32_t channel, int32_t channels) {
      p.multiply(weights, tile, output + channel, groups, channels, walk.lookup());
    });
  }
}

}  // namespace dsp
}  // namespace thimble
