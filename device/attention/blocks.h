#pragma once

// Attention without a mask, for many queries. One routine takes all those of a head, a few
// at a time. compiler/lower/attention/blocks.h has the offsets of a Head's members.

#include "attention.h"

namespace thimble {
namespace attention {

// See Attention::Scaling, and Line.
struct HeadScaling {
  const void* powers;
  int32_t slope;
  int32_t mantissa;
  int32_t value_zero_point;
  int32_t offset;
  int32_t shift;
  int32_t limit;
  int32_t score_shift;
};

// The routine uses up the first three.
struct Head {
  const void* queries;
  void* output;
  int32_t lines;  // at least 1
  const void* keys;
  const void* values;
  void* scratch;
  HeadScaling scaling;
};

using AttendHead = void(Head* head);

template <typename Attend>
struct InBlocks {
  int32_t batches;
  int32_t key_heads;
  int32_t group;
  int32_t queries;
  Strides query;
  Strides key;
  Strides value;
  Strides output;
  HeadScaling scaling;
  Attend attend;  // points to an AttendHead, or acts like one
};

template <typename Attend>
inline void attend_in_blocks(const InBlocks<Attend>& p, const void* queries, const void* keys,
                             const void* values, void* output, void* scratch, Rows rows) {
  Head head;
  head.scratch = scratch;
  head.scaling = p.scaling;
  for (int32_t batch = 0; batch < p.batches; ++batch) {
    const auto offset = [batch](const Strides& strides, int32_t index) {
      return batch * strides.batch + index * strides.head;
    };
    for (int32_t shared = 0, own = 0; shared < p.key_heads; ++shared) {
      head.keys = static_cast<const uint8_t*>(keys) + offset(p.key, shared);
      head.values = static_cast<const uint8_t*>(values) + offset(p.value, shared);
      for (int32_t member = 0; member < p.group; ++member, ++own) {
        head.queries = static_cast<const uint8_t*>(queries) + offset(p.query, own);
        head.output = static_cast<uint8_t*>(output) + offset(p.output, own);
        head.lines = rows.end - rows.begin;
        p.attend(&head);
      }
    }
  }
}

template <typename Attend>
inline void attend_in_blocks(const InBlocks<Attend>& p, const void* queries, const void* keys,
                             const void* values, void* output, void* scratch) {
  attend_in_blocks(p, queries, keys, values, output, scratch, Rows{0, p.queries});
}

}  // namespace attention
}  // namespace thimble
