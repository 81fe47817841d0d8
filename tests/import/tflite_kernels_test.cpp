#include <gtest/gtest.h>

#include <cmath>

#include "compiler/ops/quantized_lstm.h"
#include "compiler/ops/quantized_sigmoid.h"
#include "compiler/ops/svdf.h"
#include "tests/support/kernel_harness.h"

namespace thimble::testing {
namespace {

// Symmetric, with sums over the last axis about as large as the other operand.
Operand unit_weights(Random& random, DType dtype, const Shape& shape) {
  const float scale = random.real(1, 2) / static_cast<float>(highest_value(dtype)) /
                      std::sqrt(static_cast<float>(shape.back()));
  return {random.array({dtype, shape, Quantization::per_tensor(scale)}), true};
}

Operand sum_bias(Random& random, DType dtype, int64_t count, float step) {
  return {quantize(random.floats({count}), dtype, Quantization::per_tensor(step)), true};
}

TestLayer svdf_layer(Random& random, DType history_type) {
  const int64_t batch = random.integer(1, 2);
  const int64_t units = random.integer(1, 9);
  const int64_t filters = units * random.integer(1, 3);
  const int64_t memory = random.integer(1, 20);
  const int64_t depth =
      random.pick<int64_t>({16, 32, random.integer(1, 70), random.integer(256, 300)});
  const Array history = random.activations({batch, filters * memory}, history_type);
  const Operand times = unit_weights(random, history_type, {filters, memory});
  const float step = history.type().scale() * times.value.type().scale();
  Svdf op;
  op.clamp = random_clamp(random);
  return make_layer(make_op(op),
                    {{random.activations({batch, depth})},
                     {history},
                     unit_weights(random, DType::Int8, {filters, depth}),
                     times,
                     sum_bias(random, DType::Int32, units, step)},
                    std::vector{random.activation_type({}), history.type()});
}

TestLayer quantized_lstm_layer(Random& random, DType dtype) {
  const Shape state{random.integer(1, 2), random.integer(1, 40)};
  const int64_t rows = QuantizedLstm::kGates * state[1];
  const Array x =
      random.activations({random.integer(1, 4), state[0], random.integer(1, 40)}, dtype);
  const TensorType h{dtype, state,
                     dtype == DType::Int8 ? Quantization::per_tensor(1.0F / 120, -3)
                                          : Quantization::per_tensor(1.0F / 32000)};
  const float cell_scale = std::ldexp(1.0F, static_cast<int>(random.integer(-15, -9)));
  const TensorType c{DType::Int16, state, Quantization::per_tensor(cell_scale)};
  const Operand weights = unit_weights(random, DType::Int8, {rows, x.shape()[2]});
  QuantizedLstm op;
  op.cell_clip = random.pick({0.0F, 0.8F, 10.0F});
  return make_layer(make_op(op),
                    {{x},
                     {random.array(h)},
                     {random.array(c)},
                     weights,
                     unit_weights(random, DType::Int8, {rows, state[1]}),
                     sum_bias(random, dtype == DType::Int8 ? DType::Int32 : DType::Int64, rows,
                              x.type().scale() * weights.value.type().scale())},
                    std::vector{h, h, c});
}

TestLayer quantized_sigmoid_layer(Random& random, bool tanh) {
  const float scale = random.pick({0x1p-12F, 0x1p-11F, random.real(1e-5F, 1e-3F)});
  const TensorType x{DType::Int16, {5, random.integer(1, 60)}, Quantization::per_tensor(scale)};
  QuantizedSigmoid op;
  op.tanh = tanh;
  return make_layer(make_op(op), {{random.array(x)}},
                    std::vector{TensorType{DType::Int16, {}, Quantization::per_tensor(0x1p-15F)}});
}

TEST(TfliteKernels, MatchTheReferences) {
  Random random(3);
  std::vector<TestLayer> layers;
  for (int i = 0; i < 8; ++i) {
    const DType dtype = i % 2 == 0 ? DType::Int8 : DType::Int16;
    layers.push_back(svdf_layer(random, dtype));
    layers.push_back(quantized_lstm_layer(random, dtype));
    layers.push_back(quantized_sigmoid_layer(random, i % 2 == 0));
  }
  for (const char* target : {"cortex-m0plus", "cortex-m4", "cortex-m55"}) {
    check_kernels(target, layers);
  }
  check_kernels("cortex-m55", layers, {.simulator = {.compiler = "clang"}});
}

}  // namespace
}  // namespace thimble::testing
