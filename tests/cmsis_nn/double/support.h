#pragma once

#include "types.h"

#define REQUIRE(condition) \
  if (!(condition)) return ARM_CMSIS_NN_ARG_ERROR

namespace stand_in {

#ifdef __ARM_FEATURE_MVE
constexpr bool kHelium = true;
#else
constexpr bool kHelium = false;
#endif
#ifdef __ARM_FEATURE_DSP
constexpr bool kDsp = !kHelium;
#else
constexpr bool kDsp = false;
#endif

using Dims = const cmsis_nn_dims*;
using Context = const cmsis_nn_context*;
using Status = arm_cmsis_nn_status;

inline int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }
inline int32_t count(Dims d) { return d->n * d->h * d->w * d->c; }
inline bool is_offset(int32_t offset) { return offset >= -127 && offset <= 128; }
inline bool is_inside(int32_t y, int32_t x, Dims d) {
  return y >= 0 && y < d->h && x >= 0 && x < d->w;
}

// Overwrites as much scratch as the library may, so that guard bytes show a buffer that is short.
inline bool use_scratch(Context context, int32_t bytes) {
  if (bytes > context->size || (bytes > 0 && !context->buf)) return false;
  for (int32_t i = 0; i < bytes; ++i) static_cast<volatile int8_t*>(context->buf)[i] = 0x55;
  return true;
}

inline int32_t rescale(int32_t x, int32_t multiplier, int32_t shift) {
  if (shift > 0) x = static_cast<int32_t>(static_cast<uint32_t>(x) << shift);
  const int64_t high = (int64_t{x} * multiplier + (1 << 30)) >> 31;
  if (shift >= 0) return static_cast<int32_t>(high);
  const int64_t magnitude = ((high < 0 ? -high : high) + (int64_t{1} << (-shift - 1))) >> -shift;
  return static_cast<int32_t>(high < 0 ? -magnitude : magnitude);
}

inline int8_t limit(int32_t value, cmsis_nn_activation range) {
  return static_cast<int8_t>(value > range.max ? range.max : larger(value, range.min));
}

template <typename Params>
int8_t finish(int32_t sum, int32_t multiplier, int32_t shift, const Params& params) {
  return limit(rescale(sum, multiplier, shift) + params.output_offset, params.activation);
}

}  // namespace stand_in
