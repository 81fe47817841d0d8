// The references of the matrix operators, against their definitions.

#include <gmock/gmock.h>

#include <cmath>

#include "compiler/ops/batch_matmul.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/support/evaluate.h"
#include "compiler/ops/transpose.h"
#include "tests/support/layers.h"

namespace thimble::testing {
namespace {

// Each pair of an input and an output pixel that a tap joins, in double.
std::vector<double> convolution_by_definition(const TestLayer& layer, const ConvSpec& spec) {
  const Graph& graph = layer.graph;
  const Array x = to_float(layer.inputs[0]);
  const Array weights = to_float(*graph[graph.nodes[0].inputs[1]].constant);
  const Array bias = to_float(*graph[graph.nodes[0].inputs[2]].constant);
  const Shape& in = spec.input;
  const Shape& out = graph[graph.outputs[0].tensor].type.shape;
  const int64_t depth = in[3] / spec.groups;
  const auto joins = [&](const WindowAxis& axis, int64_t input, int64_t output, int64_t k) {
    if (spec.transposed) std::swap(input, output);
    return input + axis.pad_before == output * axis.stride + k * axis.dilation;
  };
  std::vector<double> result;
  for (int64_t i = 0; i < element_count(out); ++i) {
    const int64_t channel = i % out[3];
    const int64_t image = i / (out[1] * out[2] * out[3]);
    double sum = bias.values<float>()[channel];
    for (int64_t pixel = 0; pixel < in[1] * in[2]; ++pixel) {
      for (int64_t tap = 0; tap < spec.window.taps(); ++tap) {
        if (!joins(spec.window.y, pixel / in[2], i / out[3] / out[2] % out[1],
                   tap / spec.window.x.size) ||
            !joins(spec.window.x, pixel % in[2], i / out[3] % out[2], tap % spec.window.x.size)) {
          continue;
        }
        const int64_t first =
            (image * in[1] * in[2] + pixel) * in[3] + channel / (out[3] / spec.groups) * depth;
        for (int64_t c = 0; c < depth; ++c) {
          sum += double{x.values<float>()[first + c]} *
                 weights.values<float>()[(channel * spec.window.taps() + tap) * depth + c];
        }
      }
    }
    result.push_back(spec.clamp(static_cast<float>(sum)));
  }
  return result;
}

// The float reference is near exact; the integer one rounds twice, and may saturate by half a step.
void expect_references_near(const TestLayer& layer, const std::vector<double>& exact) {
  Sample reals;
  for (const Array& input : layer.inputs) reals.push_back(to_float(input));
  const Graph in_float = dequantized(layer.graph);
  const Array floats = Interpreter(in_float).run(reals)[0];
  const Array codes = Interpreter(layer.graph).run(layer.inputs)[0];
  // A 16-bit layer's multiplier has only 15 bits.
  const double steps = codes.dtype() == DType::Int8 ? 0.8 : 2;
  EXPECT_THAT(floats.values<float>(), ::testing::Pointwise(::testing::DoubleNear(1e-4), exact));
  const Array rounded = to_float(codes);
  EXPECT_THAT(rounded.values<float>(),
              ::testing::Pointwise(::testing::DoubleNear(steps * codes.type().scale()), exact));
}

TEST(MatrixReferences, ConvolutionsFollowTheirDefinitions) {
  Random random(5);
  for (int i = 0; i < 60; ++i) {
    const int64_t groups = random.integer(1, 3);
    const Shape input{random.integer(1, 2), random.integer(1, 5), random.integer(1, 5),
                      groups * random.integer(1, 3)};
    ConvSpec spec{.input = input,
                  .output_channels = groups * random.integer(1, 2),
                  .window = {random_axis(random, input[1]), random_axis(random, input[2])},
                  .groups = groups,
                  .clamp = random_clamp(random),
                  .dtype = i % 4 == 0 ? DType::Int16 : DType::Int8};
    if (i % 3 == 0) spec = as_transposed(random, spec);
    const TestLayer layer = conv_layer(random, spec);
    SCOPED_TRACE(to_string(layer.graph));
    expect_references_near(layer, convolution_by_definition(layer, spec));
  }
}

TEST(MatrixReferences, BatchMatmulBroadcastsAndUsesBothZeroPoints) {
  Random random(6);
  for (const bool b_transposed : {false, true}) {
    BatchMatmul op;
    op.b_transposed = b_transposed;
    op.alpha = -0.5F;
    const Array a = random.activations({3, 2, 5});
    const Array b = random.activations(b_transposed ? Shape{1, 4, 5} : Shape{1, 5, 4});
    std::vector<double> exact(3 * 2 * 4);
    for (size_t i = 0; i < exact.size(); ++i) {
      for (size_t k = 0; k < 5; ++k) {
        exact[i] += -0.5 * to_float(a).values<float>()[i / 4 * 5 + k] *
                    to_float(b).values<float>()[b_transposed ? i % 4 * 5 + k : k * 4 + i % 4];
      }
    }
    expect_references_near(make_layer(make_op(op), {{a}, {b}}), exact);
  }
}

TEST(MatrixReferences, WeightsThatDoNotFitAreTheUsersError) {
  const std::vector<TensorType> inputs{
      {DType::Float32, {1, 4, 4, 3}}, {DType::Float32, {8, 1, 1, 5}}, {DType::Float32, {8}}};
  EXPECT_THAT([&] { Conv2d{}.infer(inputs); },
              ::testing::ThrowsMessage<UserError>(::testing::HasSubstr("[8, 1, 1, 5]")));
}

TEST(MultiplierArithmetic, RoundsTiesUpwardAndThenAwayFromZero) {
  Random random(7);
  for (int i = 0; i < 20'000; ++i) {
    // Powers of two give the ties.
    const double factor = std::ldexp(i % 2 == 0 ? 1 : random.real(1, 2), random.integer(-24, 3));
    const Multiplier multiplier = Multiplier::from(factor);
    ASSERT_NEAR(std::ldexp(multiplier.mantissa, multiplier.exponent - 31), factor, factor * 1e-9);
    const int64_t bound = int64_t{1} << random.integer(2, 26);
    const auto x = static_cast<int32_t>(random.integer(-bound, bound));
    // A long double holds the 60 bits of the product exactly.
    const long double product = std::ldexp(static_cast<long double>(x) * multiplier.mantissa,
                                           std::max(multiplier.exponent, 0) - 31);
    ASSERT_EQ(multiplier.apply(x),
              std::round(std::ldexp(std::floor(product + 0.5L), std::min(multiplier.exponent, 0))))
        << x << " x " << factor;
  }
}

TEST(Slices, KeepTheScalesOfTheirChannels) {
  const Array weights = Array::from_integers({DType::Int8, {3, 2}, Quantization{{1, 2, 4}}},
                                             std::vector<int64_t>{1, 2, 3, 4, 5, 6});
  Graph graph;
  Builder b(graph);
  const auto sliced = [&](int axis, int64_t start, int64_t count, int64_t step) {
    const Array codes = *b.value(compose::slice(b, b.constant(weights), axis, start, count, step));
    EXPECT_EQ(codes.dtype(), DType::Int8);
    return to_float(codes);
  };
  EXPECT_EQ(sliced(0, 2, 2, -2), Array::from_floats({2, 2}, std::vector<float>{20, 24, 1, 2}));
  EXPECT_EQ(sliced(1, 1, 1, 1), Array::from_floats({3, 1}, std::vector<float>{2, 8, 24}));
}

TEST(FewestAxes, MovesTheSameBytes) {
  EXPECT_EQ(fewest_axes({1, 3, 4, 5}, {0, 2, 3, 1}), std::pair(Shape{3, 20}, Permutation{1, 0}));
  Random random(8);
  for (int i = 0; i < 200; ++i) {
    Shape shape(random.integer(1, 6));
    for (int64_t& extent : shape) extent = random.integer(1, 3);
    const Permutation permutation = random.permutation(shape.size());
    const Array x = random.activations(shape);
    const auto [joined, order] = fewest_axes(shape, permutation);
    EXPECT_EQ(transposed(reshaped(x, joined), order).integers(),
              transposed(x, permutation).integers());
  }
}

}  // namespace
}  // namespace thimble::testing
