#pragma once

// A layer's output channels, as the DSP and Armv6-M kernels need to know them.

#include <optional>
#include <vector>

#include "compiler/lower/matrix/convolution.h"

namespace thimble::thumb {

struct Filter {
  std::vector<int8_t> weights;  // [kH, kW, C / groups]
  int32_t bias = 0;             // for a sum of raw codes
  SumRange sums;
  Multiplier multiplier;
  // The output, if no input changes it. The fields above are then zero: a dead channel's huge bias
  // and tiny scale must not push the live ones onto a slower path.
  std::optional<int32_t> constant;
};

struct Filters {
  DType dtype = DType::Int8;
  int32_t zero_point = 0;  // of the output
  CodeRange clamp;
  std::vector<Filter> channels;
  bool lookup = false;  // the codes go through lookup_table()

  // All channels share a multiplier, which then belongs in the code and not beside the weights.
  bool per_tensor() const;
  int64_t bound() const;
  bool have_four_bits() const;
  // The second rounding sends ties away from zero, which shows only below the zero point.
  bool keeps_negatives() const { return dtype == DType::Int8 && clamp.lowest < zero_point; }
};

Filters filters_of(const Convolution& conv);

// The layer's table, if it has one, with the clamp in it.
std::optional<Array> lookup_table(const Convolution& conv);

// Four bytes of padding. 16-bit tensors have no zero point.
inline int32_t padding_word(const Convolution& conv) {
  return static_cast<int32_t>((conv.input_zero_point & 0xFF) * 0x01010101U);
}

}  // namespace thimble::thumb
