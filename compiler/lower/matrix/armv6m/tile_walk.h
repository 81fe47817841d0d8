#pragma once

// The outer loops of an armv6m::Multiply: through the tile's quads of pixels, and then through the
// pixels that are left, one at a time.

#include <functional>

#include "compiler/lower/matrix/thumb/strips.h"
#include "compiler/machine/code.h"

namespace thimble::armv6m {

class TileWalk {
 public:
  static constexpr int64_t kLanes = 4;

  // All in bytes.
  struct Sizes {
    int64_t channel;  // in the stream
    int64_t lane;     // from a pixel to the next of its quad, in the tile
    int64_t quad;
    int64_t output;  // an element
  };

  TileWalk(machine::Code& code, const thumb::StripShape& strips) : code_(code), strips_(strips) {}

  // With the stream in r0, the first pixel in r1, the output in r2 and the count of pixels in r3.
  // `channel` writes one channel of `lanes` pixels, which a run does for `runs` such groups. It
  // takes the stream in r7, returns it there, and moves `output` on by an element.
  void write(const Sizes& sizes, int64_t channels,
             const std::function<void(int64_t lanes, int64_t runs)>& channel);

  const machine::Mem& tile() const { return tile_; }
  const machine::Mem& output() const { return output_; }

 private:
  machine::Code& code_;
  const thumb::StripShape& strips_;
  const machine::Mem tile_ = code_.slot(), output_ = code_.slot();
};

}  // namespace thimble::armv6m
