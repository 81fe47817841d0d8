#pragma once

// The operands of dsp.triples, and the routines that make them from bytes. A word holds two
// values, as low + high * 2^kFieldBits. A step of the product takes two words of each operand:
// pixels (p, q) and (q, r), and channels (a, b) and (c, d).

#include "compiler/lower/matrix/dsp/buffer.h"

namespace thimble::dsp {

inline constexpr int kFieldBits = 21;
inline constexpr int64_t kTriplePixels = 3, kTripleChannels = 4, kTripleStepBytes = 8;

// The weights of kTripleChannels channels: what their sums start from, a step for each product,
// and the rescaling constants. In flash a step is the four weights' bytes.
struct TripleBlock {
  static constexpr int64_t kStartBytes = 16;

  int64_t steps = 0;
  int64_t constant_bytes = 0;

  int64_t flash_bytes() const { return kStartBytes + kTripleChannels * steps + constant_bytes; }
  int64_t staged_bytes() const { return kStartBytes + kTripleStepBytes * steps + constant_bytes; }
};

// An armv6m::Stage, which unpacks about `blocks` of them in a run.
Routine write_triple_stage(const Target& target, const TripleBlock& block, int64_t blocks);

// So many values of each pixel, which are contiguous in the input.
struct TriplePiece {
  int64_t values = 0;
  int64_t input_step = 0;  // from one pixel to the next
  int64_t tile_step = 0;   // from one group of pixels to the next
  int64_t runs = 0;        // about how many groups' pieces a run has
};

// An armv6m::Gather. A last group that would lack pixels starts earlier, or if there are none
// before it, repeats its last.
Routine write_triple_gather(const Target& target, const TriplePiece& piece);

}  // namespace thimble::dsp
