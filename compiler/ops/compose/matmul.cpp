#include <utility>

#include "compiler/ops/batch_matmul.h"
#include "compiler/ops/binary.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/support/weighted.h"

namespace thimble::compose {
namespace {

// Whether Linear can take a tensor as its weights, with the output channels on `axis`.
bool suits_linear(const Tensor& weights, int axis) {
  return weights.constant && weights.type.rank() >= 2 &&
         weighted::suits_kernels(weights.type, axis);
}

TensorId zero_bias(Builder& b, const TensorType& x, const TensorType& weights) {
  TensorType type{DType::Float32, {weights.shape[0]}};
  if (x.is_quantized() && !x.quantization->per_channel() && weights.is_quantized()) {
    type.dtype = x.dtype == DType::Int8 ? DType::Int32 : DType::Int64;
    type.quantization = Quantization{weights.quantization->scales};
    for (float& scale : type.quantization->scales) scale *= x.scale();
  }
  return b.constant(Array(type));
}

TensorId swap_last_axes(Builder& b, TensorId x) {
  Permutation order = identity_permutation(b.shape(x).size());
  std::swap(order[order.size() - 2], order.back());
  return b.transpose(x, order);
}

Shape batch_of(const Shape& matrices) { return {matrices.begin(), matrices.end() - 2}; }

// As [1, rows, columns] if there is just one matrix, else with one for each index of `batch`.
TensorId fold_batch(Builder& b, TensorId x, Shape batch) {
  const Shape shape = b.shape(x);
  const int64_t rows = shape[shape.size() - 2];
  const int64_t columns = shape.back();
  if (element_count(batch_of(shape)) == 1) return b.reshape(x, {1, rows, columns});
  const int64_t count = element_count(batch);
  batch.insert(batch.end(), {rows, columns});
  return b.reshape(expand(b, x, batch), {count, rows, columns});
}

}  // namespace

TensorId linear(Builder& b, TensorId x, TensorId weights, std::optional<TensorId> bias) {
  const Shape shape = b.shape(weights);
  if (shape.empty() || shape.size() > 2) {
    user_error("its weights {} should have 1 or 2 axes", to_string(shape));
  }
  TensorId product = 0;
  if (suits_linear(b.graph()[weights], 0)) {
    if (bias && b.value(*bias) && b.type(*bias).elements() == shape[0] &&
        b.shape(*bias).size() == 1) {
      return b.add(Linear{}, {x, weights, *bias});
    }
    product = b.add(Linear{}, {x, weights, zero_bias(b, b.type(x), b.type(weights))});
  } else {
    product = matmul(b, x, shape.size() == 2 ? swap_last_axes(b, weights) : weights);
  }
  return bias ? b.add(Binary{}, {product, *bias}) : product;
}

TensorId matmul(Builder& b, TensorId x, TensorId y, const Like& like) {
  const Shape left = b.shape(x);
  const Shape right = b.shape(y);
  if (left.empty() || right.empty() ||
      left.back() != right[right.size() > 1 ? right.size() - 2 : 0]) {
    user_error("cannot multiply matrices of shapes {} and {}", to_string(left), to_string(right));
  }
  const int64_t depth = left.back();
  if (left.size() == 1) x = b.reshape(x, {1, depth});
  if (right.size() == 1) y = b.reshape(y, {depth, 1});
  const int64_t columns = b.shape(y).back();
  const Shape batch = broadcast_shapes(batch_of(b.shape(x)), batch_of(b.shape(y)));
  Shape result = batch;
  if (left.size() > 1) result.push_back(left[left.size() - 2]);
  if (right.size() > 1) result.push_back(columns);

  OpPtr op;
  std::vector<TensorId> operands;
  if (element_count(batch_of(b.shape(y))) == 1 &&
      suits_linear(b.graph()[y], b.type(y).rank() - 1)) {
    const TensorId weights = b.reshape(swap_last_axes(b, y), {columns, depth});
    op = make_op(Linear{});
    operands = {x, weights, zero_bias(b, b.type(x), b.type(weights))};
  } else {
    // The transpose comes before the reshape, next to any that it undoes.
    op = make_op(BatchMatmul{});
    operands = {fold_batch(b, x, batch), fold_batch(b, swap_last_axes(b, y), batch)};
  }
  return b.reshape(b.add_node(op, operands, like ? Types(&*like, 1) : Types()).front(), result);
}

}  // namespace thimble::compose
