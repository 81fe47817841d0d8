#pragma once

// A camera's pixels into a model's input. A table holds the input's value for each level of each
// channel, so nothing here is arithmetic on floats.

#include "copy.h"

namespace thimble {
namespace pixels {

struct Colour {
  uint32_t red;
  uint32_t green;
  uint32_t blue;
};

// Each format reads one pixel, as levels of 8 bits.
struct Gray8 {
  static constexpr int32_t kBytes = 1;
  static Colour read(const uint8_t* at) { return {at[0], at[0], at[0]}; }
};

struct Rgb888 {
  static constexpr int32_t kBytes = 3;
  static Colour read(const uint8_t* at) { return {at[0], at[1], at[2]}; }
};

template <int kHighByte>
struct Rgb565 {
  static constexpr int32_t kBytes = 2;
  // Of 5, 6 and 5 bits.
  static Colour fields(const uint8_t* at) {
#if defined(__ARM_FEATURE_UNALIGNED) || defined(__x86_64__)
    uint16_t half;
    __builtin_memcpy(&half, at, sizeof half);
    const uint32_t word = kHighByte == 1 ? half : __builtin_bswap16(half);
#else
    const uint32_t word = static_cast<uint32_t>(at[kHighByte]) << 8 | at[1 - kHighByte];
#endif
    return {word >> 11, word << 21 >> 26, word & 31};
  }
  // The top bits repeat below, so that white stays white.
  static Colour read(const uint8_t* at) {
    const Colour c = fields(at);
    return {c.red * 33 >> 2, c.green * 65 >> 4, c.blue * 33 >> 2};
  }
};

// The same pixels, for tables of 32, 64 and 32 levels.
template <int kHighByte>
struct Rgb565Fields {
  static constexpr int32_t kBytes = 2;
  static Colour read(const uint8_t* at) { return Rgb565<kHighByte>::fields(at); }
};

// ITU-R BT.601, rounded. The product and shifts divide by 1000, exactly for these sums.
inline uint32_t luma(Colour c) {
  return ((299 * c.red + 587 * c.green + 114 * c.blue + 500) >> 3) * 33555 >> 22;
}

template <typename Format, typename T>
inline void to_gray(const T* table, const void* pixels, T* to, int32_t count) {
  const auto* from = static_cast<const uint8_t*>(pixels);
  for (T* const end = to + count; to != end; from += Format::kBytes) {
    *to++ = table[Format::kBytes == 1 ? *from : luma(Format::read(from))];
  }
}

// Converts as many pixels as the core can take in vectors, and returns their number.
template <int32_t kPixelStride, int32_t kChannelStride, typename Format, typename T>
inline int32_t in_vectors(Format, const T*, const T*, const T*, const uint8_t*, T*, int32_t) {
  return 0;
}

#ifdef __ARM_FEATURE_MVE
// q0 and q1 the first and second bytes of 16 pixels, q2 reds, q7 greens, q6 blues, q3 their places,
// q4 and q5 masks. Codes that lie side by side are stored as three halfwords for each two pixels,
// which is half as many lanes to scatter.
template <int32_t kPixelStride, int32_t kChannelStride, int kHighByte>
inline int32_t in_vectors(Rgb565Fields<kHighByte>, const int8_t* reds, const int8_t* greens,
                          const int8_t* blues, const uint8_t* from, int8_t* to, int32_t count) {
  constexpr bool kInPairs = kPixelStride == 3 && kChannelStride == 1;
  const int32_t lead = kInPairs && count > 0 && reinterpret_cast<uintptr_t>(to) % 2 != 0 ? 1 : 0;
  if (lead != 0) {
    const Colour colour = Rgb565Fields<kHighByte>::read(from);
    *to++ = reds[colour.red];
    *to++ = greens[colour.green];
    *to++ = blues[colour.blue];
    from += 2;
  }
  uint8_t places[16];
  for (int i = 0; i < 16; ++i)
    places[i] = static_cast<uint8_t>(kInPairs && i % 2 != 0 ? 0 : i * kPixelStride);
  int8_t* second = to + (kInPairs ? 2 : kChannelStride);
  int8_t* third = to + (kInPairs ? 4 : 2 * kChannelStride);
  const int32_t vectors = (count - lead) / 16;
  __asm__ volatile(
      "vldrb.8 q3, [%[places]]\n"
      "vmov.i8 q4, #31\n"
      "vmov.i8 q5, #63\n"
      "wls lr, %[vectors], 2f\n"
      "1: vld20.8 {q0, q1}, [%[from]]\n"
      "vld21.8 {q0, q1}, [%[from]]!\n"
      "vshr.u8 q6, q%c[high], #3\n"
      "vldrb.u8 q2, [%[reds], q6]\n"
      "vshr.u8 q6, q%c[low], #5\n"
      "vsli.8 q6, q%c[high], #3\n"
      "vand q6, q6, q5\n"
      "vldrb.u8 q7, [%[greens], q6]\n"
      "vand q%c[low], q%c[low], q4\n"
      "vldrb.u8 q6, [%[blues], q%c[low]]\n"
      ".if %c[in_pairs]\n"
      "vmov q%c[high], q2\n"
      "vsli.16 q%c[high], q7, #8\n"
      "vstrh.16 q%c[high], [%[to], q3]\n"
      "vmovnb.i16 q2, q6\n"
      "vstrh.16 q2, [%[second], q3]\n"
      "vsri.16 q6, q7, #8\n"
      "vstrh.16 q6, [%[third], q3]\n"
      ".else\n"
      "vstrb.8 q2, [%[to], q3]\n"
      "vstrb.8 q7, [%[second], q3]\n"
      "vstrb.8 q6, [%[third], q3]\n"
      ".endif\n"
      "add %[to], %[to], %[step]\n"
      "add %[second], %[second], %[step]\n"
      "add %[third], %[third], %[step]\n"
      "le lr, 1b\n"
      "2:"
      : [from] "+&r"(from), [to] "+&r"(to), [second] "+&r"(second), [third] "+&r"(third)
      : [places] "r"(places), [vectors] "r"(vectors), [reds] "r"(reds), [greens] "r"(greens),
        [blues] "r"(blues), [step] "i"(16 * kPixelStride), [high] "i"(kHighByte),
        [low] "i"(1 - kHighByte), [in_pairs] "i"(kInPairs ? 1 : 0)
      : "lr", "q0", "q1", "q2", "q3", "q4", "q5", "q6", "q7", "memory");
  return lead + 16 * vectors;
}
#endif

// The strides are the input's, in elements.
template <typename Format, int32_t kPixelStride, int32_t kChannelStride, typename T>
inline void to_colour(const T* reds, const T* greens, const T* blues, const void* pixels, T* to,
                      int32_t count) {
  const auto* from = static_cast<const uint8_t*>(pixels);
  const uint8_t* const end = from + count * Format::kBytes;
  const int32_t done =
      in_vectors<kPixelStride, kChannelStride>(Format{}, reds, greens, blues, from, to, count);
  from += done * Format::kBytes;
  to += done * kPixelStride;
#ifndef __ARM_FEATURE_MVE  // whose loops cost nothing
#pragma GCC unroll 4
#endif
  while (from != end) {
    const Colour colour = Format::read(from);
#ifdef __thumb2__  // neighbouring loads take a cycle less, but Armv6-M lacks the registers
    const T red = reds[colour.red], green = greens[colour.green], blue = blues[colour.blue];
#else
    const T &red = reds[colour.red], &green = greens[colour.green], &blue = blues[colour.blue];
#endif
    to[0] = red;
    to[kChannelStride] = green;
    to[2 * kChannelStride] = blue;
    to += kPixelStride;
    from += Format::kBytes;
  }
}

// For the usual table, in which a code is its level - 128.
inline void flip_signs(const void* pixels, void* codes, int32_t bytes) {
  const auto* from = static_cast<const uint8_t*>(pixels);
  auto* to = static_cast<uint8_t*>(codes);
#ifdef __ARM_FEATURE_MVE
  __asm__ volatile(
      "vmov.i8 q1, #128\n"
      "wlstp.8 lr, %[bytes], 2f\n"
      "1: vldrb.8 q0, [%[from]], #16\n"
      "veor q0, q0, q1\n"
      "vstrb.8 q0, [%[to]], #16\n"
      "letp lr, 1b\n"
      "2:"
      : [to] "+r"(to), [from] "+r"(from)
      : [bytes] "r"(bytes)
      : "lr", "q0", "q1", "memory");
#else
  using Word [[gnu::may_alias]] = uint32_t;
  const uint8_t* const end = from + bytes;
  if ((reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % 4 == 0) {
    for (; end - from >= 16; from += 16, to += 16) {
      const auto* in = reinterpret_cast<const Word*>(from);
      auto* out = reinterpret_cast<Word*>(to);
      const Word words[] = {in[0], in[1], in[2], in[3]};
      out[0] = words[0] ^ 0x80808080U;
      out[1] = words[1] ^ 0x80808080U;
      out[2] = words[2] ^ 0x80808080U;
      out[3] = words[3] ^ 0x80808080U;
    }
  }
  while (from != end) *to++ = static_cast<uint8_t>(*from++ ^ 0x80U);
#endif
}

}  // namespace pixels
}  // namespace thimble
