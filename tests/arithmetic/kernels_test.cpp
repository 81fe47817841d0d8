#include <gtest/gtest.h>

#include "compiler/ops/binary.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/pool2d.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/softmax.h"
#include "tests/arithmetic/cases.h"
#include "tests/support/kernel_harness.h"

namespace thimble::testing {
namespace {

// About `share` layers of each operator.
std::vector<TestLayer> arithmetic_layers(uint32_t seed, int share) {
  Random random(seed);
  std::vector<TestLayer> all;
  for (const auto& layers :
       {binary_layers(random, 2 * share), pointwise_layers(random, share),
        reduce_layers(random, share), pool_layers(random, share), resize_layers(random, share / 2),
        softmax_layers(random, share), norm_layers(random, share / 2)}) {
    all.insert(all.end(), layers.begin(), layers.end());
  }
  return all;
}

TEST(ArithmeticKernels, PortableOnHost) { check_kernels("host", arithmetic_layers(1, 9)); }

TEST(ArithmeticKernels, CortexM0Plus) { check_kernels("cortex-m0plus", arithmetic_layers(4, 9)); }

TEST(ArithmeticKernels, CortexM4) {
  check_kernels("cortex-m4", arithmetic_layers(5, 18),
                {.simulator = {.flags = {"-Os"}, .interrupts = true}});
}

TEST(ArithmeticKernels, CortexM55) {
  check_kernels("cortex-m55", arithmetic_layers(6, 18), {.simulator = {.interrupts = true}});
}

TEST(ArithmeticKernels, CortexM55WithClang) {
  check_kernels("cortex-m55", arithmetic_layers(7, 9), {.simulator = {.compiler = "clang"}});
}

// Between them, these two are offered the kernels of every instruction set.
TEST(ArithmeticKernels, EdgeCases) {
  Random random(8);
  check_kernels("cortex-m55", edge_layers(random));
  check_kernels("cortex-m0plus", edge_layers(random));
}

TEST(ArithmeticKernels, ManyLines) {
  Random random(10);
  check_kernels("cortex-m55", line_layers(random));
  check_kernels("cortex-m0plus", line_layers(random), {.prefix = "armv6m."});
}

// It has Thumb-2's `it` and high registers, but no DSP extension.
TEST(ArithmeticKernels, CortexM3) { check_kernels("cortex-m3", arithmetic_layers(11, 5)); }

// A maximum divides by nothing, so it has no reason to leave the tuned kernels as an average does.
TEST(ArithmeticKernels, ALargeGlobalMaximumIsTuned) {
  Pool2d op;
  op.kind = Pool2d::Kind::Max;
  op.window = {{20}, {20}};
  const TestLayer layer =
      make_layer(make_op(op), {{Random(9).activations({1, 20, 20, 8}, DType::Int16)}});
  check_kernels("cortex-m55", {layer}, {.prefix = "helium.reduce"});
}

TEST(ArithmeticKernels, FloatsAndPlainIntegers) {
  Random random(2);
  std::vector<TestLayer> layers;
  for (const TestLayer& layer : arithmetic_layers(3, 8)) layers.push_back(in_float(layer));
  Array x = random.floats({5, 40});
  for (float& value : x.mutable_values<float>()) value *= 9;
  for (int function = 0; function <= static_cast<int>(Function::Maximum); ++function) {
    const auto kind = static_cast<Function>(function);
    const bool needs_positive = kind == Function::Log || kind == Function::Sqrt ||
                                kind == Function::Rsqrt || kind == Function::Pow;
    Pointwise op;
    op.steps = {{Function::Abs}, {kind, 0.4F, 1.5F, needs_positive ? 1 : 0, 1}};
    layers.push_back(make_layer(make_op(op), {{x}}, {&x.type(), 1}));
  }
  for (int kind = 0; kind < 8; ++kind) {
    Binary op;
    op.kind = static_cast<Binary::Kind>(kind);
    layers.push_back(make_layer(make_op(op), {{random.array({DType::Int32, {3, 50}})},
                                              {random.array({DType::Int32, {50}})}}));
  }
  for (const Reduce::Kind kind : {Reduce::Kind::Sum, Reduce::Kind::Max, Reduce::Kind::Min}) {
    Reduce op;
    op.kind = kind;
    const DType dtype = kind == Reduce::Kind::Sum ? DType::Int32 : DType::Bool;
    layers.push_back(make_layer(make_op(op), {{random.array({dtype, {3, 20}})}}));
  }
  check_kernels("cortex-m4", layers, {.prefix = "scalar."});
}

// The best order of one of its loops has no allocation, though its draft has.
TEST(ArithmeticKernels, ALoopWhoseDraftFitsTheRegistersIsWritten) {
  Random random(7);
  const TensorType input{DType::Int8, {1, 32, 4, 3}, Quantization::per_tensor(2.1399848F, -74)};
  check_kernels("cortex-m55", {make_layer(make_op(Softmax()), {{random.array(input)}})});
}

}  // namespace
}  // namespace thimble::testing
