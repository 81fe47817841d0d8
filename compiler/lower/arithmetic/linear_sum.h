#pragma once

#include <optional>

#include "compiler/ops/binary.h"

namespace thimble::arithmetic {

// TFLite Micro's addition rescales three times, and rounds five. But int8 has only 65,536 pairs of
// operands, so a shorter form can be fitted and then checked on every one:
//
//   output = clamp((a * a_weight + b * b_weight + offset) >> shift)      (raw codes, 32 bits)
struct LinearSum {
  int32_t a_weight = 0;
  int32_t b_weight = 0;
  int32_t offset = 0;
  int shift = 0;
};

// A form that gives the reference's byte for every pair, if `op` is an Add or Sub of Int8 tensors
// and one is found. Nearly all have one; those with exact ties on both sides of zero do not.
std::optional<LinearSum> fit_linear_sum(const Binary& op, const TensorType& a, const TensorType& b,
                                        const TensorType& output);

}  // namespace thimble::arithmetic
