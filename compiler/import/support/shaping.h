#pragma once

// Shape arithmetic and rearrangements that TFLite and ONNX both have.

#include <functional>
#include <optional>
#include <vector>

#include "compiler/ops/support/builder.h"

namespace thimble::source {

// An Int32 constant; values saturate.
TensorId integers(Builder& b, const Shape& shape, const std::vector<int64_t>& values);
// Of two Int32 constants, which broadcast.
TensorId fold_integers(Builder& b, TensorId x, TensorId y,
                       const std::function<int64_t(int64_t, int64_t)>& function);
// These refuse a divisor of zero.
int64_t floor_quotient(int64_t a, int64_t b);
int64_t floor_remainder(int64_t a, int64_t b);
// Of a constant vector of integers.
TensorId product(Builder& b, TensorId x, bool keep_axis);
// From three scalar constants, all integers or all floats.
TensorId range(Builder& b, const Array& start, const Array& limit, const Array& step);

std::vector<int> normalize_axes(const std::vector<int64_t>& axes, size_t rank);
// One extent may be -1.
TensorId reshape(Builder& b, TensorId x, Shape shape);
// No axes means all of extent 1.
TensorId squeeze(Builder& b, TensorId x, const std::vector<int64_t>& axes);
// The axes are those of the result.
TensorId unsqueeze(Builder& b, TensorId x, const std::vector<int64_t>& axes);
TensorId transpose(Builder& b, TensorId x, const std::vector<int64_t>& order);
// Python's x[begin:end:step].
TensorId slice(Builder& b, TensorId x, int axis, int64_t begin, int64_t end, int64_t step);
std::vector<TensorId> split(Builder& b, TensorId x, int axis, const std::vector<int64_t>& sizes);
// Each row of the constant `indices` picks along the first axes of x.
TensorId gather_nd(Builder& b, TensorId x, const Array& indices);

// Both take and give NHWC. A deep pixel's channels go by position in the block, then by channel;
// with `channel_first`, the other way round.
TensorId space_to_depth(Builder& b, TensorId x, int64_t block, bool channel_first = false);
TensorId depth_to_space(Builder& b, TensorId x, int64_t block, bool channel_first = false);

// x / sqrt(the sum of its squares along the last axis).
TensorId l2_normalize(Builder& b, TensorId x, const std::optional<TensorType>& like = {});

}  // namespace thimble::source
