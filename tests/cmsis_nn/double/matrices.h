#pragma once

#include "support.h"

namespace stand_in {

// `scale(channel)` gives a channel's multiplier and shift.
template <typename Scale>
Status fully_connected(Context context, const cmsis_nn_fc_params* params, Scale scale, Dims in,
                       const int8_t* input, Dims filter, const int8_t* weights, Dims,
                       const int32_t* bias, Dims out, int8_t* output) {
  REQUIRE(in->n == out->n && count(in) == in->n * filter->n && filter->c == out->c);
  REQUIRE(params->filter_offset == 0 && is_offset(params->input_offset));
  // With Helium, the bias and the input's offset reach it only through the kernel sums.
  REQUIRE(kHelium ? context->buf && context->size >= 4 * out->c : bias != nullptr);
  for (int32_t row = 0; row < in->n; ++row, input += filter->n) {
    for (int32_t channel = 0; channel < out->c; ++channel) {
      int32_t sum = (kHelium ? static_cast<const int32_t*>(context->buf) : bias)[channel];
      for (int32_t k = 0; k < filter->n; ++k)
        sum += (input[k] + (kHelium ? 0 : params->input_offset)) * weights[channel * filter->n + k];
      *output++ = finish(sum, scale(channel).multiplier, scale(channel).shift, *params);
    }
  }
  return ARM_CMSIS_NN_SUCCESS;
}

}  // namespace stand_in

template <typename... Rest>
arm_cmsis_nn_status arm_fully_connected_s8(stand_in::Context context,
                                           const cmsis_nn_fc_params* params,
                                           const cmsis_nn_per_tensor_quant_params* quant,
                                           Rest... rest) {
  return stand_in::fully_connected(context, params, [&](int32_t) { return *quant; }, rest...);
}

template <typename... Rest>
arm_cmsis_nn_status arm_fully_connected_per_channel_s8(
    stand_in::Context context, const cmsis_nn_fc_params* params,
    const cmsis_nn_per_channel_quant_params* quant, Rest... rest) {
  const auto scale = [&](int32_t channel) {
    return cmsis_nn_per_tensor_quant_params{quant->multiplier[channel], quant->shift[channel]};
  };
  return stand_in::fully_connected(context, params, scale, rest...);
}

inline arm_cmsis_nn_status arm_batch_matmul_s8(stand_in::Context context,
                                               const cmsis_nn_bmm_params* params,
                                               const cmsis_nn_per_tensor_quant_params* quant,
                                               stand_in::Dims left, const int8_t* a,
                                               stand_in::Dims right, const int8_t* b,
                                               stand_in::Dims out, int8_t* output) {
  using namespace stand_in;
  const cmsis_nn_fc_params& product = params->fc_params;
  // The library ignores both flags, and always reads b as [columns, depth].
  REQUIRE(!params->adj_x && !params->adj_y && out->n * out->h == 1);
  REQUIRE(left->c == right->c && out->w == left->w && out->c == right->w);
  REQUIRE(is_offset(product.input_offset) && is_offset(product.filter_offset));
  REQUIRE(use_scratch(context, kHelium ? 4 * right->w : 0));
  for (int32_t i = 0; i < out->w * out->c; ++i) {
    int32_t sum = 0;
    for (int32_t k = 0; k < left->c; ++k) {
      sum += (a[i / out->c * left->c + k] + product.input_offset) *
             (b[i % out->c * left->c + k] + product.filter_offset);
    }
    output[i] = finish(sum, quant->multiplier, quant->shift, product);
  }
  return ARM_CMSIS_NN_SUCCESS;
}
