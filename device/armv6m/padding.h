#pragma once

// Short loops that write out padding.

#include "../copy.h"

namespace thimble::armv6m {

// Fills whole words, of which there is at least one.
inline void fill_words(void* to, uint32_t word, int32_t count) {
  using Word [[gnu::may_alias]] = uint32_t;
  auto* at = static_cast<Word*>(to);
  Word* const end = at + count;
  do {
    hide_from_optimizer(at);
    *at++ = word;
  } while (at != end);
}

// Copies `count` values, at least one, or unless `copy` repeats the first.
template <typename T>
inline void copy_or_repeat(const T* from, bool copy, T* to, int32_t count) {
  T* const end = to + count;
  const int32_t step = copy ? 1 : 0;
  do {
    hide_from_optimizer(to);
    *to++ = *from;
    from += step;
  } while (to != end);
}

}  // namespace thimble::armv6m
