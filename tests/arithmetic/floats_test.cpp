// Layers that run in float, in Helium's vectors and in portable C++.

#include <gtest/gtest.h>

#include <cmath>

#include "compiler/ops/binary.h"
#include "compiler/ops/convert.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/softmax.h"
#include "tests/arithmetic/cases.h"
#include "tests/support/kernel_harness.h"

namespace thimble::testing {
namespace {

constexpr float kEndless = HUGE_VALF;

Array floats_of(const std::vector<float>& values, Shape shape = {}) {
  if (shape.empty()) shape = {std::ssize(values)};
  return {{DType::Float32, std::move(shape)}, std::as_bytes(std::span(values))};
}

// With both signs: a sweep, the ends of an exponential, and the ends of the normal numbers.
std::vector<float> telling_floats() {
  std::vector<float> all{std::nanf("")};
  for (const float size : {0.F, 2e-38F, 1e-20F, 1e-4F, 0.34F, 0.35F, 1.F, 3.F, 20.F, 85.F, 87.F,
                           88.6F, 89.F, 104.F, 1e4F, 1e15F, 3e38F, kEndless})
    all.insert(all.end(), {size, -size});
  for (int i = -100; i < 100; ++i) all.push_back(0.097F * static_cast<float>(i));
  return all;
}

TestLayer float_function(std::vector<Pointwise::Step> steps) {
  const Array x = floats_of(telling_floats());
  Pointwise op;
  op.steps = std::move(steps);
  return make_layer(make_op(op), {{x}}, {&x.type(), 1});
}

// The floats around ties are those for which a product and a quotient can round apart.
std::vector<TestLayer> float_conversions(Random& random, int count) {
  std::vector<TestLayer> layers;
  for (int i = 0; i < count; ++i) {
    const DType dtype = i % 2 == 0 ? DType::Int8 : DType::Int16;
    const auto highest = static_cast<int32_t>(highest_value(dtype));
    const float scale = std::exp(random.real(-12, 5));
    const auto zero_point =
        static_cast<int32_t>(dtype == DType::Int8 ? random.integer(-128, 127) : 0);
    std::vector<float> values = telling_floats();
    for (int tie = 0; tie < 200 + i; ++tie) {
      const int64_t step =
          tie < 4 ? tie - 2 : random.integer(-highest - 3, highest + 2) - zero_point;
      const float x = (static_cast<float>(step) + 0.5F) * scale;
      values.insert(values.end(), {std::nextafter(x, -kEndless), x, std::nextafter(x, kEndless)});
    }
    const Array reals = floats_of(values);
    const TensorType codes{dtype, reals.shape(), Quantization::per_tensor(scale, zero_point)};
    layers.push_back(make_layer(make_op(Convert()), {{reals}}, {&codes, 1}));
    if (i < 4)
      layers.push_back(make_layer(make_op(Convert()), {{random.array(codes)}}, {&reals.type(), 1}));
  }
  return layers;
}

// Everything here has a kernel in vectors.
std::vector<TestLayer> float_extremes() {
  using enum Function;
  std::vector<TestLayer> layers;
  for (const Function function :
       {Affine, Function::Clamp, LeakyRelu, Elu, HardSigmoid, Softplus, Abs, Erf, Exp, Gelu,
        GeluTanh, HardSwish, Log, Rsqrt, Sigmoid, Silu, Sqrt, Tanh}) {
    // The second has a value that waits, and so the fewest registers.
    layers.push_back(float_function({{function, 0.4F, 1.5F}}));
    layers.push_back(
        float_function({{HardSigmoid, 0.1F, 0.2F}, {function, 0.4F, 1.5F}, {Add, 0, 0, 1, 2}}));
  }
  layers.push_back(float_function({}));
  layers.push_back(float_function({{Pow, 2}}));
  layers.push_back(float_function({{Sign}}));
  for (const Function function : {Mul, Gate, Minimum, Maximum})
    layers.push_back(float_function({{Affine, -0.5F, 1}, {function, 0, 0, 0, 1}}));
  std::vector<Pointwise::Step> longest;
  for (int i = 0; i < 6; ++i) longest.push_back({Softplus, 1, 0, i});
  layers.push_back(float_function(longest));

  const std::vector<float> few{0, 1, -2, 3e38F, kEndless, -kEndless, std::nanf("")};
  for (const Binary::Kind kind :
       {Binary::Kind::Add, Binary::Kind::Mul, Binary::Kind::Maximum, Binary::Kind::PRelu}) {
    Binary op;
    op.kind = kind;
    op.clamp = {-1, 6};
    const TensorType output{DType::Float32, {7, 7}};
    layers.push_back(
        make_layer(make_op(op), {{floats_of(few, {7, 1})}, {floats_of(few)}}, {&output, 1}));
  }
  const Array logits = floats_of({-kEndless, -kEndless, -kEndless, 1, -kEndless, 2, 1e30F, -1e30F,
                                  0, -900, -901, -1000, 1, std::nanf(""), 2},
                                 {5, 3});
  for (const bool log : {false, true}) {
    Softmax op;
    op.log = log;
    layers.push_back(make_layer(make_op(op), {{logits}}, {&logits.type(), 1}));
  }
  return layers;
}

TEST(FloatKernels, ConversionsGiveTheReferencesBytes) {
  Random random(20);
  check_kernels("cortex-m55", float_conversions(random, 12), {.prefix = "helium.float_"});
  check_kernels("cortex-m4", float_conversions(random, 12));
  check_kernels("cortex-m55+nofp", float_conversions(random, 2));
}

TEST(FloatKernels, InfinitiesNanAndLargeInputs) {
  check_kernels("cortex-m55", float_extremes(), {.prefix = "helium.float_"});
  check_kernels("cortex-m4", float_extremes());
}

TEST(FloatKernels, RandomLayers) {
  Random random(21);
  std::vector<TestLayer> layers;
  for (const auto& some :
       {binary_layers(random, 16), reduce_layers(random, 16), pool_layers(random, 12),
        softmax_layers(random, 12), norm_layers(random, 8)}) {
    for (const TestLayer& layer : some) layers.push_back(in_float(layer));
  }
  check_kernels("cortex-m55", layers, {.simulator = {.compiler = "clang", .interrupts = true}});
}

}  // namespace
}  // namespace thimble::testing
