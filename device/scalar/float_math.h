#pragma once

// Elementary functions for layers that run in float, so that firmware needs no maths library. They
// are good to a few parts in a million: of 1 for erf and sin, and sin only up to about 10^5.

#include "../kernel.h"

namespace thimble {
namespace scalar {
namespace real {

constexpr float kInfinity = __builtin_inff();
constexpr float kNan = __builtin_nanf("");

template <typename To, typename From>
inline To bit_cast(From from) {
  union {
    From from;
    To to;
  } both = {from};
  return both.to;  // GCC and clang allow it
}

inline float abs(float x) { return __builtin_fabsf(x); }

inline float floor(float x) {
  if (!(abs(x) < 8388608.0F)) return x;
  const auto whole = static_cast<float>(static_cast<int32_t>(x));
  return whole > x ? whole - 1 : whole;
}

// Ties to even.
inline float round(float x) {
  const float below = floor(x);
  const bool odd = floor(below / 2) != below / 2;
  return x - below > 0.5F || (x - below == 0.5F && odd) ? below + 1 : below;
}

// For a power from -126 to 127.
inline float power_of_two(int32_t power) {
  return bit_cast<float>(static_cast<uint32_t>(power + 127) << 23);
}

// exp(x) - 1 for |x| up to log(2) / 2.
inline float small_expm1(float x) {
  return x * (1 + x * (0.5F + x * (1.F / 6 + x * (1.F / 24 + x * (1.F / 120 + x * (1.F / 720))))));
}

inline float exp(float x) {
  if (!(abs(x) < 104)) return x < 0 ? 0 : x * kInfinity;
  // The cast rounds down, since its operand is positive.
  const int32_t power = static_cast<int32_t>(x * 1.44269504F + 256.5F) - 256;
  const auto doublings = static_cast<float>(power);
  // log(2) in two parts, of which the first multiplies exactly.
  const float rest = x - doublings * 0.693359375F + doublings * 2.12194440e-4F;
  return (1 + small_expm1(rest)) * power_of_two(power >> 1) * power_of_two(power - (power >> 1));
}

inline float expm1(float x) { return abs(x) < 0.34F ? small_expm1(x) : exp(x) - 1; }

inline float log(float x) {
  if (!(x > 0 && x < kInfinity)) return x == 0 ? -kInfinity : x < 0 ? kNan : x;
  const bool tiny = x < 7.88860905e-31F;  // 2^-100
  const auto bits = bit_cast<int32_t>(tiny ? x * 18446744073709551616.0F : x);
  const int32_t power = (bits - 0x3F3504F3) >> 23;  // leaves [sqrt(1/2), sqrt(2))
  const auto rest = bit_cast<float>(bits - power * (1 << 23));
  const float t = (rest - 1) / (rest + 1);
  const float s = t * t;
  return static_cast<float>(tiny ? power - 64 : power) * 0.693147181F +
         2 * t * (1 + s * (1.F / 3 + s * (0.2F + s * (1.F / 7))));
}

inline float sqrt(float x) {
  if (!(x > 0 && x < kInfinity)) return x < 0 ? kNan : x;
  const float estimate = exp(log(x) / 2);
  return (estimate + x / estimate) / 2;
}

inline float pow(float x, float power) {
  if (power == 0) return 1;
  if (x < 0 && floor(power) != power) return kNan;
  const float magnitude = exp(power * log(abs(x)));
  return x < 0 && floor(power / 2) != power / 2 ? -magnitude : magnitude;
}

// sin(x + half_turns * pi)
inline float sin(float x, float half_turns = 0) {
  const float turns = floor(x * 0.318309886F + half_turns + 0.5F);
  const float removed = turns - half_turns;
  const float r = x - removed * 3.140625F - removed * 9.67653590e-4F;
  const float s = r * r;
  const float value = r * (1 - s / 6 * (1 - s / 20 * (1 - s / 42 * (1 - s / 72 * (1 - s / 110)))));
  return floor(turns / 2) == turns / 2 ? value : -value;
}

inline float tanh(float x) {
  const float e = expm1(-2 * abs(x));
  return (x < 0 ? e : -e) / (2 + e);
}

// Abramowitz and Stegun, formula 7.1.26.
inline float erf(float x) {
  const float t = 1 / (1 + 0.3275911F * abs(x));
  const float tail =
      t * (0.254829592F +
           t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F))));
  const float value = 1 - tail * exp(-x * x);
  return x < 0 ? -value : value;
}

}  // namespace real
}  // namespace scalar
}  // namespace thimble
