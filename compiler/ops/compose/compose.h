#pragma once

// The operations that source formats have in common, spelled in Thimble's few operators. Axes are
// not negative; arguments that do not fit raise a UserError.

#include <optional>
#include <string_view>
#include <vector>

#include "compiler/ops/pad.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/softmax.h"
#include "compiler/ops/support/builder.h"

namespace thimble::compose {

// The output's dtype and quantization, where the source model fixes them.
using Like = std::optional<TensorType>;

// [N, C, H, W] to [N, H, W, C] and [N, C, T] to [N, T, 1, C]; and back to `rank` axes. Importers
// wrap each spatial operator in the pair, and the layout pass cancels them.
TensorId to_nhwc(Builder& b, TensorId x);
TensorId from_nhwc(Builder& b, TensorId x, int rank);

// `count` elements from `start`, `step` apart; a negative step goes backwards.
TensorId slice(Builder& b, TensorId x, int axis, int64_t start, int64_t count, int64_t step = 1);
TensorId expand(Builder& b, TensorId x, const Shape& shape);
TensorId tile(Builder& b, TensorId x, const std::vector<int64_t>& repeats);
// Leaves out empty inputs.
TensorId concat(Builder& b, const std::vector<TensorId>& inputs, int axis, const Like& like = {});
// Negative amounts crop.
TensorId pad(Builder& b, TensorId x, Pad op);

TensorId reduce(Builder& b, TensorId x, Reduce::Kind kind, std::vector<int> axes, bool keep_axes,
                const Like& like = {});
TensorId softmax(Builder& b, TensorId x, int axis, const Softmax& op, const Like& like = {});

// x * scale + shift, both float constants [C] along `axis`: a batch norm that stands alone.
TensorId channel_affine(Builder& b, TensorId x, int axis, const Array& scale, const Array& shift);

// x [..., K] times the transpose of weights [O, K], which need not be constant.
TensorId linear(Builder& b, TensorId x, TensorId weights, std::optional<TensorId> bias);
// NumPy's matmul: any ranks, with broadcast batches. It becomes Linear or BatchMatmul.
TensorId matmul(Builder& b, TensorId x, TensorId y, const Like& like = {});
// Of one or two operands.
TensorId einsum(Builder& b, std::string_view equation, const std::vector<TensorId>& operands);

}  // namespace thimble::compose
