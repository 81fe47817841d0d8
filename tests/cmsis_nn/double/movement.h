#pragma once

#include "support.h"

namespace stand_in {

// A cmsis_nn_dims or a position in one, by axis.
struct Axes {
  int32_t at[4];

  static Axes of(Dims d) { return {{d->n, d->h, d->w, d->c}}; }
  static Axes position(int32_t index, Dims d) {
    return {{index / d->c / d->w / d->h, index / d->c / d->w % d->h, index / d->c % d->w,
             index % d->c}};
  }
  int32_t index_in(Dims d) const { return ((at[0] * d->h + at[1]) * d->w + at[2]) * d->c + at[3]; }
};

}  // namespace stand_in

inline arm_cmsis_nn_status arm_pad_s8(const int8_t* input, int8_t* output, int8_t value,
                                      stand_in::Dims in, stand_in::Dims before,
                                      stand_in::Dims after) {
  using namespace stand_in;
  const cmsis_nn_dims out{before->n + in->n + after->n, before->h + in->h + after->h,
                          before->w + in->w + after->w, before->c + in->c + after->c};
  for (int32_t i = 0; i < count(&out); ++i) output[i] = value;
  for (int32_t i = 0; i < count(in); ++i) {
    Axes position = Axes::position(i, in);
    for (int axis = 0; axis < 4; ++axis) position.at[axis] += Axes::of(before).at[axis];
    output[position.index_in(&out)] = input[i];
  }
  return ARM_CMSIS_NN_SUCCESS;
}

inline arm_cmsis_nn_status arm_transpose_s8(const int8_t* input, int8_t* output, stand_in::Dims in,
                                            stand_in::Dims out,
                                            const cmsis_nn_transpose_params* params) {
  using namespace stand_in;
  const uint32_t* order = params->permutations;
  REQUIRE(params->num_dims == 4 || (params->num_dims == 2 && order[0] == 1 && in->w * in->c == 1));
  // With Helium, the library takes these two for a swap of the last axes.
  REQUIRE(order[0] != 0 || order[1] != 1 || order[2] == 3);
  for (int32_t i = 0; i < count(out); ++i) {
    Axes source{};
    for (int axis = 0; axis < params->num_dims; ++axis) {
      REQUIRE(Axes::of(out).at[axis] == Axes::of(in).at[order[axis]]);
      source.at[order[axis]] = Axes::position(i, out).at[axis];
    }
    output[i] = input[source.index_in(in)];
  }
  return ARM_CMSIS_NN_SUCCESS;
}
