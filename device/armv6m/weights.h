#pragma once

// How a layer's weights get from flash, which is slow, to the loops that read them again and again.

#include "../kernel.h"

namespace thimble {
namespace armv6m {

// Copies so many bytes of a table into RAM, perhaps in a form that is faster to multiply by.
using Stage = void(const int8_t* table, void* to, int32_t bytes);

// A table that is staged whole at the start of the scratch, or else has no `bytes`.
struct Table {
  const int8_t* table;
  Stage* stage;
  int32_t bytes;

  const int8_t* open(void* scratch) const {
    if (bytes == 0) return table;
    stage(table, scratch, bytes);
    return static_cast<const int8_t*>(scratch);
  }
  void* rest_of(void* scratch) const { return static_cast<int8_t*>(scratch) + bytes; }
};

// Output channels in chunks that each fit a cache, or else the scratch.
struct Chunks {
  Table lookup;  // that the outputs go through, if any
  const int8_t* table;
  Stage* stage;  // null if they are read in place
  int32_t staging_bytes;
  int32_t count;
  int32_t in_turn;  // all of them, or 1 if each has a round through the pixels to itself
  int32_t kept;     // how many are still at hand after a turn through them all
  int32_t channels;
  int32_t bytes;
  int32_t last_channels;
  int32_t last_bytes;
};

// Goes through the chunks once for each strip of pixels, starting with those that are at hand.
class ChunkWalk {
 public:
  ChunkWalk(const Chunks& chunks, void* scratch)
      : chunks_(chunks),
        lookup_(chunks.lookup.open(scratch)),
        scratch_(static_cast<int8_t*>(chunks.lookup.rest_of(scratch))) {}

  const int8_t* lookup() const { return lookup_; }
  int8_t* tile() const { return scratch_ + chunks_.staging_bytes; }

  // Calls use(weights, first channel, channels) for each chunk of this round, of the table from
  // `offset` on.
  template <typename Use>
  void turn(int32_t offset, Use use) {
    int32_t chunk = first_;
    for (int32_t left = chunks_.in_turn; left > 0; --left) {
      const bool last = chunk + 1 == chunks_.count;
      const int8_t* weights = chunks_.table + offset + chunk * chunks_.bytes;
      if (chunks_.stage != nullptr) {
        if (weights != staged_)
          chunks_.stage(weights, scratch_, last ? chunks_.last_bytes : chunks_.bytes);
        staged_ = weights;
        weights = scratch_;
      }
      use(weights, chunk * chunks_.channels, last ? chunks_.last_channels : chunks_.channels);
      chunk = last ? 0 : chunk + 1;
    }
    first_ += (first_ < chunks_.kept ? chunks_.count : 0) - chunks_.kept;
  }

  // Whether the pixels must be gone through again.
  bool next_round() { return chunks_.in_turn < chunks_.count && ++first_ < chunks_.count; }

 private:
  const Chunks& chunks_;
  const int8_t* lookup_;
  int8_t* scratch_;
  const int8_t* staged_ = nullptr;
  int32_t first_ = 0;
};

}  // namespace armv6m
}  // namespace thimble
