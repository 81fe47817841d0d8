#pragma once

// The layouts of CMSIS-NN's public structs.

#include <stdint.h>

enum arm_cmsis_nn_status { ARM_CMSIS_NN_SUCCESS = 0, ARM_CMSIS_NN_ARG_ERROR = -1 };

struct cmsis_nn_tile {
  int32_t w, h;
};
struct cmsis_nn_dims {
  int32_t n, h, w, c;
};
struct cmsis_nn_context {
  void* buf;
  int32_t size;
};
struct cmsis_nn_activation {
  int32_t min, max;
};
struct cmsis_nn_per_channel_quant_params {
  int32_t *multiplier, *shift;
};
struct cmsis_nn_per_tensor_quant_params {
  int32_t multiplier, shift;
};
struct cmsis_nn_conv_params {
  int32_t input_offset, output_offset;
  cmsis_nn_tile stride, padding, dilation;
  cmsis_nn_activation activation;
};
struct cmsis_nn_dw_conv_params {
  int32_t input_offset, output_offset, ch_mult;
  cmsis_nn_tile stride, padding, dilation;
  cmsis_nn_activation activation;
};
struct cmsis_nn_transpose_conv_params {
  int32_t input_offset, output_offset;
  cmsis_nn_tile stride, padding, padding_offsets, dilation;
  cmsis_nn_activation activation;
};
struct cmsis_nn_pool_params {
  cmsis_nn_tile stride, padding;
  cmsis_nn_activation activation;
};
struct cmsis_nn_fc_params {
  int32_t input_offset, filter_offset, output_offset;
  cmsis_nn_activation activation;
};
struct cmsis_nn_bmm_params {
  const bool adj_x, adj_y;
  cmsis_nn_fc_params fc_params;
};
struct cmsis_nn_transpose_params {
  const int32_t num_dims;
  const uint32_t* permutations;
};
