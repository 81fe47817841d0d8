#include "compiler/ops/host/vectors.h"

#include <algorithm>
#include <array>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace thimble::host {
namespace {

// They are passed by reference, since the way to pass one by value depends on the instruction set.
using Words = int32_t __attribute__((vector_size(32)));
using UnsignedWords = uint32_t __attribute__((vector_size(32)));
using Halves = int16_t __attribute__((vector_size(16)));
using Bytes = int8_t __attribute__((vector_size(8)));

template <typename Vector>
void load_vector(Vector& to, const void* from) {
  std::memcpy(&to, from, sizeof to);
}

struct AnyHost {
  // Of the two halves of each lane.
  static void add_products(Words& sum, const Words& a, const Words& b) {
    const Words low = (Words(UnsignedWords(a) << 16) >> 16) * (Words(UnsignedWords(b) << 16) >> 16);
    sum = Words(UnsignedWords(sum) + UnsignedWords(low) + UnsignedWords((a >> 16) * (b >> 16)));
  }
  // x * y / 2^31, ties upward.
  static void multiply_high(Words& x, const Words& y) {
    for (int i = 0; i < kVectorLanes; ++i)
      x[i] = static_cast<int32_t>((int64_t{x[i]} * y[i] + (1 << 30)) >> 31);
  }
  static void widen(Words& to, const int16_t* from) {
    Halves halves;
    load_vector(halves, from);
    to = __builtin_convertvector(halves, Words);
  }
  static void narrow(Bytes& to, const Words& from) { to = __builtin_convertvector(from, Bytes); }
};

#ifdef __x86_64__
// NOLINTBEGIN(portability-simd-intrinsics): AnyHost is the portable form
struct Avx2 {
  [[gnu::target("avx2")]] static void add_products(Words& sum, const Words& a, const Words& b) {
    sum = Words(_mm256_add_epi32(__m256i(sum), _mm256_madd_epi16(__m256i(a), __m256i(b))));
  }
  [[gnu::target("avx2")]] static void multiply_high(Words& x, const Words& y) {
    const __m256i half = _mm256_set1_epi64x(1 << 30);
    const __m256i even = _mm256_add_epi64(_mm256_mul_epi32(__m256i(x), __m256i(y)), half);
    const __m256i odd = _mm256_add_epi64(
        _mm256_mul_epi32(_mm256_srli_epi64(__m256i(x), 32), _mm256_srli_epi64(__m256i(y), 32)),
        half);
    x = Words(_mm256_blend_epi32(_mm256_srli_epi64(even, 31), _mm256_slli_epi64(odd, 1), 0xAA));
  }
  [[gnu::target("avx2")]] static void widen(Words& to, const int16_t* from) {
    to = Words(_mm256_cvtepi16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  }
  [[gnu::target("avx2")]] static void narrow(Bytes& to, const Words& from) {
    const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(from)),
                                           _mm256_extracti128_si256(__m256i(from), 1));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(&to), _mm_packs_epi16(halves, halves));
  }
};
// NOLINTEND(portability-simd-intrinsics)

// All that the loop calls is compiled into it, for AVX2.
template <typename Loop>
[[gnu::target("avx2"), gnu::flatten]] void run_with_avx2(const Loop& loop) {
  loop(Avx2());
}
#endif

template <typename Loop>
void run_vectors(const Loop& loop) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return run_with_avx2(loop);
#endif
  loop(AnyHost());
}

template <typename Host, int kRows, int kPanels>
void sum_tile(const int16_t* const* rows, std::span<const Segment> segments, const int16_t* weights,
              int64_t panel_size, int32_t* sums, int64_t stride) {
  Words totals[kRows][kPanels] = {};
  for (const auto [offset, pairs] : segments) {
    for (int64_t at = offset; at < offset + 2 * pairs; at += 2, weights += 2 * kVectorLanes) {
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        int32_t pair = 0;
        std::memcpy(&pair, rows[row] + at, sizeof pair);
        const Words codes = Words{} + pair;
#pragma GCC unroll 4
        for (int panel = 0; panel < kPanels; ++panel) {
          Words columns;
          load_vector(columns, weights + panel * panel_size);
          Host::add_products(totals[row][panel], codes, columns);
        }
      }
    }
  }
#pragma GCC unroll 4
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int panel = 0; panel < kPanels; ++panel) {
      const Words total = totals[row][panel];
      std::memcpy(sums + row * stride + panel * kVectorLanes, &total, sizeof total);
    }
  }
}

}  // namespace

void sum_products(std::span<const int16_t* const> rows, std::span<const Segment> segments,
                  const int16_t* weights, int64_t panels, int64_t panel_size, int32_t* sums,
                  int64_t stride) {
  run_vectors([=]<typename Host>(Host) {
    const auto sweep = [&]<int kPanels>(int64_t panel) {
      const auto tile = [&]<int kRows>(int64_t row) {
        sum_tile<Host, kRows, kPanels>(&rows[row], segments, weights + panel * panel_size,
                                       panel_size, sums + row * stride + panel * kVectorLanes,
                                       stride);
      };
      int64_t row = 0;
      for (; row + 4 <= std::ssize(rows); row += 4) tile.template operator()<4>(row);
      for (; row < std::ssize(rows); ++row) tile.template operator()<1>(row);
    };
    for (int64_t panel = 0; panel + 2 <= panels; panel += 2) sweep.template operator()<2>(panel);
    if (panels % 2 != 0) sweep.template operator()<1>(panels - 1);
  });
}

void sum_by_channel(std::span<const int16_t* const> pixels, std::span<const int64_t> taps,
                    const int16_t* weights, int64_t channels, int32_t* sums) {
  run_vectors([=]<typename Host>(Host) {
    int32_t* to = sums;
    for (const int16_t* pixel : pixels) {
      for (int64_t c = 0; c < channels; c += kVectorLanes, to += kVectorLanes) {
        Words total{};
        for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
          Words codes;
          Words factors;
          Host::widen(codes, pixel + taps[tap] + c);
          Host::widen(factors, weights + tap * channels + c);
          Host::add_products(total, codes, factors & 0xFFFF);
        }
        std::memcpy(to, &total, sizeof total);
      }
    }
  });
}

void requantize(const int32_t* sums, int64_t rows, int64_t stride, int64_t channels,
                const Requantization& by, int8_t* output) {
  run_vectors([=]<typename Host>(Host) {
    const Words lowest = Words{} + (by.lowest - by.zero_point);
    const Words highest = Words{} + (by.highest - by.zero_point);
    for (int64_t c = 0; c < channels; c += kVectorLanes) {
      UnsignedWords bias;
      Words mantissa;
      Words exponent;
      load_vector(bias, by.biases + c);
      load_vector(mantissa, by.mantissas + c);
      load_vector(exponent, by.exponents + c);
      const Words right = -exponent & (exponent >> 31);
      const auto left = UnsignedWords(exponent + right);
      const auto mask = Words(((UnsignedWords{} + 1) << UnsignedWords(right)) - 1);
      const int64_t count = std::min(channels - c, kVectorLanes);
      for (int64_t row = 0; row < rows; ++row) {
        UnsignedWords sum;
        load_vector(sum, sums + row * stride + c);
        auto x = Words((sum + bias) << left);
        Host::multiply_high(x, mantissa);
        // A comparison gives -1 where it holds.
        x = (x >> right) - ((x & mask) > (mask >> 1) - (x >> 31));
        x = x < lowest ? lowest : x;
        x = x > highest ? highest : x;
        Bytes codes;
        Host::narrow(codes, x + by.zero_point);
        int8_t* to = output + row * channels + c;
        if (count == kVectorLanes) std::memcpy(to, &codes, sizeof codes);
        for (int i = 0; i < count % kVectorLanes; ++i) to[i] = codes[i];
      }
    }
  });
}

void rescale_and_add(int32_t* sums, int64_t count, int shift, const int32_t* multipliers,
                     const int32_t* biases) {
  run_vectors([=]<typename Host>(Host) {
    for (int64_t at = 0; at < count; at += kVectorLanes) {
      Words sum, factor, bias;
      load_vector(sum, sums + at);
      load_vector(factor, multipliers + at);
      load_vector(bias, biases + at);
      Words x = Words(UnsignedWords(sum) << shift);
      x = x >> shift == sum ? x : (sum >> 31) ^ INT32_MAX;
      Host::multiply_high(x, factor);
      x += bias;
      std::memcpy(sums + at, &x, sizeof x);
    }
  });
}

void centre(const int8_t* codes, int64_t count, int32_t zero_point, int16_t* output) {
  run_vectors([=](auto) {
    int64_t i = 0;
    for (; i + kVectorLanes <= count; i += kVectorLanes) {
      Bytes bytes;
      load_vector(bytes, codes + i);
      const Halves halves =
          __builtin_convertvector(bytes, Halves) - static_cast<int16_t>(zero_point);
      std::memcpy(output + i, &halves, sizeof halves);
    }
    for (; i < count; ++i) output[i] = static_cast<int16_t>(codes[i] - zero_point);
  });
}

}  // namespace thimble::host
