// Layers that come with their own parameters, as those of TFLite and QDQ models do.

#include <cmath>

#include "compiler/ops/binary.h"
#include "compiler/ops/convert.h"
#include "compiler/ops/fake_quantize.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/quantized_lstm.h"
#include "compiler/ops/quantized_sigmoid.h"
#include "compiler/ops/svdf.h"
#include "tests/graphs/moves.h"

namespace thimble::testing {
namespace {

// It holds -reach to reach, often with much to spare on one side.
TensorType spanning(Random& random, DType dtype, float reach) {
  reach *= random.real(1.02F, 1.3F);
  if (dtype == DType::Int16) return {dtype, {}, Quantization::per_tensor(reach / INT16_MAX)};
  const int32_t zero_point = random.pick({0, 0, 1, -37, 90, -100});
  const auto steps = static_cast<float>(INT8_MAX - std::abs(zero_point));
  return {dtype, {}, Quantization::per_tensor(reach / steps, zero_point)};
}

// Between -1 and 1, so that parameters can be chosen without seeing the data.
TensorId bounded(Workshop& w, TensorId x) { return w.b.add(Pointwise::of(Function::Tanh), {x}); }

TensorId as_codes(Workshop& w, TensorId x, DType dtype) {
  return w.b.add(Convert{}, {bounded(w, x)}, spanning(w.random, dtype, 1));
}

TensorId as_floats(Workshop& w, TensorId codes) { return w.b.add(Convert{}, {codes}, {}); }

// Symmetric, with sums over the last axis about as large as the other operand.
TensorId stored_weights(Workshop& w, DType dtype, const Shape& shape) {
  const float scale = w.random.real(1, 2) / static_cast<float>(highest_value(dtype)) /
                      std::sqrt(static_cast<float>(shape.back()));
  return w.b.constant(w.random.array({dtype, shape, Quantization::per_tensor(scale)}));
}

TensorId stored_bias(Workshop& w, DType dtype, int64_t count, TensorId x, TensorId weights) {
  const float step = w.b.type(x).scale() * w.b.type(weights).scale();
  return w.b.constant(quantize(w.random.floats({count}), dtype, Quantization::per_tensor(step)));
}

// Its next value is for the caller to set.
State& new_state(Workshop& w, const TensorType& type) {
  const TensorId id = w.b.graph().add_tensor("state", type);
  const Array zeros = quantize(Array({DType::Float32, type.shape}), type.dtype, *type.quantization);
  return w.b.graph().states.emplace_back(State{"state", id, id, zeros});
}

TensorId marked(Workshop& w, TensorId x) {
  FakeQuantize op;
  op.quantization = *spanning(w.random, DType::Int8, 1).quantization;
  op.lowest = w.random.pick({INT8_MIN, -INT8_MAX});
  return w.b.add(op, {bounded(w, x)});
}

TensorId stored_arithmetic(Workshop& w, TensorId x, DType dtype) {
  using enum Binary::Kind;
  Binary op;
  op.kind = w.random.pick({Add, Sub, Mul});
  const TensorId y = w.b.add(Pointwise::of(Function::Sin), {x});
  return w.b.add(op, {as_codes(w, x, dtype), as_codes(w, y, dtype)}, spanning(w.random, dtype, 2));
}

TensorId stored_sigmoid(Workshop& w, TensorId x) {
  QuantizedSigmoid op;
  op.tanh = w.random.chance(0.5F);
  return w.b.add(op, {as_codes(w, x, DType::Int16)},
                 {DType::Int16, {}, Quantization::per_tensor(0x1p-15F)});
}

TensorId stored_svdf(Workshop& w, TensorId x, DType history_type) {
  const Shape shape = w.b.shape(x);
  const int64_t depth = element_count(shape) / shape[0];
  if (shape[0] > 4) user_error("too many rows");
  const int64_t units = w.random.integer(1, 9);
  const int64_t filters = units * w.random.integer(1, 3);
  const int64_t memory = w.random.integer(1, 9);
  const TensorId codes = as_codes(w, w.b.reshape(x, {shape[0], depth}), DType::Int8);
  const TensorType kept =
      spanning(w.random, history_type, 2).with_shape({shape[0], filters * memory});
  State& history = new_state(w, kept);
  const TensorId times = stored_weights(w, history_type, {filters, memory});
  const std::vector<TensorId> results =
      w.b.add_node(make_op(Svdf{}),
                   {codes, history.current, stored_weights(w, DType::Int8, {filters, depth}), times,
                    stored_bias(w, DType::Int32, units, history.current, times)},
                   std::vector{spanning(w.random, DType::Int8, 3), kept});
  history.next = results[1];
  return results[0];
}

TensorId stored_lstm(Workshop& w, TensorId x, DType dtype) {
  const int64_t depth = w.b.shape(x).back();
  const int64_t steps = w.b.type(x).elements() / depth;
  if (steps > 24) user_error("too long");
  const Shape state{1, w.random.pick({1, 3, 8, 13, 16, 17})};
  const int64_t rows = QuantizedLstm::kGates * state[1];
  const TensorId codes = as_codes(w, w.b.reshape(x, {steps, 1, depth}), dtype);
  const TensorId h = new_state(w, spanning(w.random, dtype, 1).with_shape(state)).current;
  const TensorId c =
      new_state(w, {DType::Int16, state, Quantization::per_tensor(0x1p-12F)}).current;
  const TensorId weights = stored_weights(w, DType::Int8, {rows, depth});
  const DType sums = dtype == DType::Int8 ? DType::Int32 : DType::Int64;
  const std::vector<TensorId> results =
      w.b.add_node(make_op(QuantizedLstm{}),
                   {codes, h, c, weights, stored_weights(w, DType::Int8, {rows, state[1]}),
                    stored_bias(w, sums, rows, codes, weights)});
  const std::span<State> states = std::span(w.b.graph().states).last(2);
  states[0].next = results[1];
  states[1].next = results[2];
  return results[0];
}

}  // namespace

TensorId quantized_layer(Workshop& w, TensorId x) {
  const DType dtype = w.random.pick({DType::Int8, DType::Int8, DType::Int16});
  switch (w.random.integer(0, 4)) {
    case 0:
      return marked(w, x);
    case 1:
      return as_floats(w, stored_arithmetic(w, x, dtype));
    case 2:
      return as_floats(w, stored_sigmoid(w, x));
    case 3:
      return as_floats(w, stored_svdf(w, x, dtype));
    default:
      return as_floats(w, stored_lstm(w, x, dtype));
  }
}

}  // namespace thimble::testing
