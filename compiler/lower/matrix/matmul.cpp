#include "compiler/lower/matrix/matmul.h"

#include "compiler/ops/batch_matmul.h"

namespace thimble {

MatmulShape::MatmulShape(const Layer& layer)
    : batches(layer.output().shape[0]),
      rows(layer.output().shape[1]),
      columns(layer.output().shape[2]),
      depth(layer.input(0).shape[2]),
      a_batch_stride(layer.input(0).shape[0] == 1 ? 0 : rows * depth),
      b_batch_stride(layer.input(1).shape[0] == 1 ? 0 : columns * depth),
      b_transposed(layer.op<BatchMatmul>().b_transposed) {}

Matmul::Matmul(const Layer& layer)
    : MatmulShape(layer),
      dtype(layer.output().dtype),
      a_zero_point(layer.input(0).zero_point()),
      b_zero_point(layer.input(1).zero_point()),
      output_zero_point(layer.output().zero_point()),
      multiplier(
          layer.op<BatchMatmul>().multiplier(layer.input(0), layer.input(1), layer.output())),
      clamp(layer.op<BatchMatmul>().clamp.codes(layer.output())) {
  THIMBLE_ASSERT(layer.input(0).dtype == dtype && layer.input(1).dtype == dtype);
  // Products have 30 bits, and their sum is multiplied by 15 more in 64.
  constexpr int64_t kMostWideDepth = (1 << 18) - 1;
  if (dtype == DType::Int16 && depth > kMostWideDepth) {
    user_error("it sums {} products of 16 bits, and the limit is {}. Split it, or use 8 bits",
               depth, kMostWideDepth);
  }
  if (const auto& b = layer.constant(1)) constant_b = b_transposed ? *b : transposed(*b, {0, 2, 1});
}

}  // namespace thimble
