#pragma once

#include "movement.h"

inline arm_cmsis_nn_status arm_elementwise_add_s8(
    const int8_t* a, const int8_t* b, int32_t a_offset, int32_t a_multiplier, int32_t a_shift,
    int32_t b_offset, int32_t b_multiplier, int32_t b_shift, int32_t left_shift, int8_t* output,
    int32_t offset, int32_t multiplier, int32_t shift, int32_t min, int32_t max, int32_t count) {
  using namespace stand_in;
  REQUIRE(is_offset(a_offset) && is_offset(b_offset) && left_shift == 20 && count > 0);
  for (int32_t i = 0; i < count; ++i) {
    const int32_t sum = rescale((a[i] + a_offset) * (1 << left_shift), a_multiplier, a_shift) +
                        rescale((b[i] + b_offset) * (1 << left_shift), b_multiplier, b_shift);
    output[i] = limit(rescale(sum, multiplier, shift) + offset, {min, max});
  }
  return ARM_CMSIS_NN_SUCCESS;
}

inline arm_cmsis_nn_status arm_elementwise_mul_s8(const int8_t* a, const int8_t* b,
                                                  int32_t a_offset, int32_t b_offset,
                                                  int8_t* output, int32_t offset,
                                                  int32_t multiplier, int32_t shift, int32_t min,
                                                  int32_t max, int32_t count) {
  using namespace stand_in;
  REQUIRE(is_offset(a_offset) && is_offset(b_offset) && count > 0);
  for (int32_t i = 0; i < count; ++i) {
    const int32_t product = (a[i] + a_offset) * (b[i] + b_offset);
    output[i] = limit(rescale(product, multiplier, shift) + offset, {min, max});
  }
  return ARM_CMSIS_NN_SUCCESS;
}

namespace stand_in {

template <bool maximum>
Status extremum(Context, const int8_t* a, Dims a_dims, const int8_t* b, Dims b_dims, int8_t* output,
                Dims out) {
  for (int32_t i = 0; i < count(out); ++i) {
    Axes in_a = Axes::position(i, out);
    Axes in_b = in_a;
    for (int axis = 0; axis < 4; ++axis) {
      REQUIRE(Axes::of(out).at[axis] ==
              larger(Axes::of(a_dims).at[axis], Axes::of(b_dims).at[axis]));
      in_a.at[axis] %= Axes::of(a_dims).at[axis];
      in_b.at[axis] %= Axes::of(b_dims).at[axis];
    }
    const int8_t left = a[in_a.index_in(a_dims)];
    const int8_t right = b[in_b.index_in(b_dims)];
    output[i] = (left > right) == maximum ? left : right;
  }
  return ARM_CMSIS_NN_SUCCESS;
}

template <bool average>
Status pool(Context context, const cmsis_nn_pool_params* params, Dims in, const int8_t* input,
            Dims filter, Dims out, int8_t* output) {
  REQUIRE(in->n == 1 && in->c == out->c && use_scratch(context, average && kDsp ? 4 * in->c : 0));
  for (int32_t i = 0; i < count(out); ++i) {
    const Axes position = Axes::position(i, out);
    int32_t taps = 0;
    int32_t result = average ? 0 : INT8_MIN;
    for (int32_t tap = 0; tap < filter->h * filter->w; ++tap) {
      const int32_t y = position.at[1] * params->stride.h - params->padding.h + tap / filter->w;
      const int32_t x = position.at[2] * params->stride.w - params->padding.w + tap % filter->w;
      if (!is_inside(y, x, in)) continue;
      const int8_t value = input[(y * in->w + x) * in->c + position.at[3]];
      result = average ? result + value : larger(result, value);
      ++taps;
    }
    REQUIRE(taps > 0);
    if (average) result = (2 * result + (result > 0 ? taps : -taps)) / (2 * taps);
    output[i] = limit(result, params->activation);
  }
  return ARM_CMSIS_NN_SUCCESS;
}

}  // namespace stand_in

constexpr auto arm_minimum_s8 = stand_in::extremum<false>;
constexpr auto arm_maximum_s8 = stand_in::extremum<true>;
constexpr auto arm_avgpool_s8 = stand_in::pool<true>;
constexpr auto arm_max_pool_s8 = stand_in::pool<false>;
