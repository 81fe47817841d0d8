#pragma once

// Block moves for line buffers and state. The C library's would cost flash and vary in speed.

#include "kernel.h"

namespace thimble {

// Keeps the optimizer from turning a loop into a library call.
template <typename T>
inline void hide_from_optimizer(T*& pointer) {
  __asm__("" : "+r"(pointer));
}

// Copies upwards, so `to` may overlap `from` from below. They are equally aligned, modulo 4.
inline void copy_down(void* to, const void* from, int32_t bytes) {
  auto* target = static_cast<uint8_t*>(to);
  const auto* source = static_cast<const uint8_t*>(from);
#ifdef __ARM_FEATURE_MVE
  __asm__ volatile(
      "wlstp.8 lr, %[bytes], 2f\n"
      "1: vldrb.8 q0, [%[source]], #16\n"
      "vstrb.8 q0, [%[target]], #16\n"
      "letp lr, 1b\n"
      "2:"
      : [target] "+r"(target), [source] "+r"(source)
      : [bytes] "r"(bytes)
      : "lr", "q0", "memory");
#else
  using Word [[gnu::may_alias]] = uint32_t;
  const uint8_t* const end = source + bytes;
  while (source != end && reinterpret_cast<uintptr_t>(source) % 4 != 0) *target++ = *source++;
  for (; end - source >= 16; source += 16, target += 16) {
    hide_from_optimizer(target);
    const auto* in = reinterpret_cast<const Word*>(source);
    auto* out = reinterpret_cast<Word*>(target);
    const Word words[] = {in[0], in[1], in[2], in[3]};
    out[0] = words[0];
    out[1] = words[1];
    out[2] = words[2];
    out[3] = words[3];
  }
  for (; end - source >= 4; source += 4, target += 4) {
    hide_from_optimizer(target);
    *reinterpret_cast<Word*>(target) = *reinterpret_cast<const Word*>(source);
  }
  while (source != end) {
    hide_from_optimizer(target);
    *target++ = *source++;
  }
#endif
}

// Likewise, between buffers that may lie anywhere.
inline void copy_unaligned(void* to, const void* from, int32_t bytes) {
  if ((reinterpret_cast<uintptr_t>(to) ^ reinterpret_cast<uintptr_t>(from)) % 4 == 0) {
    return copy_down(to, from, bytes);
  }
  auto* target = static_cast<uint8_t*>(to);
  for (int32_t i = 0; i < bytes; ++i) {
    hide_from_optimizer(target);
    target[i] = static_cast<const uint8_t*>(from)[i];
  }
}

inline void fill_bytes(void* to, uint8_t value, int32_t bytes) {
  auto* target = static_cast<uint8_t*>(to);
  for (int32_t i = 0; i < bytes; ++i) {
    hide_from_optimizer(target);
    target[i] = value;
  }
}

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

inline int count_differences(const void* a, const void* b, int32_t bytes) {
  int count = 0;
  for (int32_t i = 0; i < bytes; ++i) {
    if (static_cast<const uint8_t*>(a)[i] != static_cast<const uint8_t*>(b)[i]) ++count;
  }
  return count;
}

}  // namespace thimble
