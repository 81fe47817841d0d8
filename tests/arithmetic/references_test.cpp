// The integer references against the float ones, and those against values worked out by hand.
// tests/live compares them with PyTorch and TFLite Micro.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "compiler/lower/arithmetic/linear_sum.h"
#include "compiler/ops/norm.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/pool2d.h"
#include "compiler/ops/resize.h"
#include "compiler/ops/softmax.h"
#include "compiler/ops/support/evaluate.h"
#include "compiler/ops/support/fixed_point.h"
#include "tests/arithmetic/cases.h"

namespace thimble::testing {
namespace {

using ::testing::ElementsAre;

// Each code is within `steps` of the float result, plus `share` of the output's range.
void expect_near_float(const std::vector<TestLayer>& layers, double steps, double share = 0) {
  for (const TestLayer& layer : layers) {
    const Array codes = Interpreter(layer.graph).run(layer.inputs).at(0);
    const TestLayer real = in_float(layer);
    const Array expected = Interpreter(real.graph).run(real.inputs).at(0);
    const TensorType& type = codes.type();
    if (!type.is_quantized()) {
      EXPECT_EQ(codes, expected) << to_string(layer.graph);
      continue;
    }
    const auto highest = static_cast<double>(highest_value(type.dtype));
    const std::vector<int64_t> actual = codes.integers();
    double worst = 0;
    for (size_t i = 0; i < actual.size(); ++i) {
      const double code = double{expected.values<float>()[i]} / type.scale() + type.zero_point();
      if (std::isnan(code)) continue;  // 0 / 0
      worst = std::max(worst, std::abs(std::clamp(code, -highest - 1, highest) -
                                       static_cast<double>(actual[i])));
    }
    EXPECT_LE(worst, steps + share * 2 * highest) << to_string(layer.graph);
  }
}

std::vector<TestLayer> those_that(std::vector<TestLayer> layers,
                                  bool (*keep)(const Node&, const Graph&)) {
  std::erase_if(layers,
                [&](const TestLayer& layer) { return !keep(layer.graph.nodes[0], layer.graph); });
  return layers;
}

bool reads_int16(const Node& node, const Graph& graph) {
  return graph[node.inputs[0]].type.dtype == DType::Int16;
}
bool reads_int8(const Node& node, const Graph& graph) { return !reads_int16(node, graph); }

Array run_op(const Op& op, const std::vector<Array>& inputs) {
  std::vector<TensorType> types;
  for (const Array& input : inputs) types.push_back(input.type());
  return evaluate(op, inputs, op.infer(types)).at(0);
}

Array int8_array(Shape shape, const std::vector<int64_t>& codes, int32_t zero_point = 0) {
  return Array::from_integers(
      {DType::Int8, std::move(shape), Quantization::per_tensor(1, zero_point)}, codes);
}

// Rounding twice is off by up to three quarters of a step.
TEST(IntegerReference, BinaryIsNearFloat) {
  Random random(1);
  const auto squares = [](const Node& node, const Graph&) {
    return node.as<Binary>()->kind == Binary::Kind::SquaredDifference;
  };
  const auto others = [](const Node& node, const Graph&) {
    return node.as<Binary>()->kind != Binary::Kind::SquaredDifference;
  };
  const std::vector<TestLayer> layers = binary_layers(random, 220);
  expect_near_float(those_that(layers, others), 0.76);
  // TFLite Micro rounds both operands to half of the coarser one's resolution before it squares.
  expect_near_float(those_that(layers, squares), 0.76, 1e-3);
}

TEST(IntegerReference, PointwiseIsNearFloat) {
  Random random(2);
  const std::vector<TestLayer> layers = pointwise_layers(random, 72);
  expect_near_float(those_that(layers, reads_int8), 0.76);
  // A segment that saturates partway is off by up to a quarter of its rise.
  expect_near_float(those_that(layers, reads_int16), 1, 2e-3);
}

TEST(IntegerReference, SegmentsOfASmoothFunctionAreWithinTwoSteps) {
  const TensorType input{DType::Int16, {65536}, Quantization::per_tensor(0x1p-12F)};
  const Pointwise gelu = Pointwise::of(Function::Gelu);
  EXPECT_TRUE(gelu.pieces(input, input).empty());
  const std::vector<int16_t> ends = gelu.segments(input, input);
  for (int32_t code = INT16_MIN; code <= INT16_MAX; code += 7) {
    const double x = code * 0x1p-12;
    ASSERT_NEAR(fixed_point::interpolate(ends, code), code * std::erfc(-x / std::sqrt(2)) / 2, 2)
        << code;
  }
}

// The greatest distance from `function`, in codes, over every Int16 input of a scale of 2^-12.
double worst_error(Function kind, double (*function)(double), const TensorType& output) {
  std::vector<int64_t> codes(65536);
  std::iota(codes.begin(), codes.end(), INT16_MIN);
  const Array x =
      Array::from_integers({DType::Int16, {65536}, Quantization::per_tensor(0x1p-12F)}, codes);
  const std::vector<int64_t> results =
      evaluate(Pointwise::of(kind), {&x, 1}, {&output, 1}).at(0).integers();
  const auto highest = static_cast<double>(highest_value(output.dtype));
  double worst = 0;
  for (size_t i = 0; i < codes.size(); ++i) {
    const double real = function(static_cast<double>(codes[i]) * 0x1p-12);
    if (std::isnan(real)) continue;
    const double code =
        std::clamp(real / output.scale() + output.zero_point(), -highest - 1, highest);
    worst = std::max(worst, std::abs(code - static_cast<double>(results[i])));
  }
  return worst;
}

TEST(IntegerReference, StepsAreExactAndPolesWithinACodeAndAHalf) {
  const TensorType wide{DType::Int16, {65536}, Quantization::per_tensor(0x1p-11F)};
  const TensorType narrow{DType::Int8, {65536}, Quantization::per_tensor(0x1p-4F, 5)};
  const TensorType coarse{DType::Int16, {65536}, Quantization::per_tensor(0x1p-4F)};
  const auto sign = [](double x) { return x == 0 ? 0 : std::copysign(1.0, x); };
  const auto reciprocal = [](double x) { return 1 / x; };
  EXPECT_EQ(worst_error(Function::Sign, sign, wide), 0);
  EXPECT_EQ(worst_error(Function::Floor, [](double x) { return std::floor(x); }, coarse), 0);
  EXPECT_EQ(worst_error(Function::Round, [](double x) { return std::nearbyint(x); }, narrow), 0);
  EXPECT_LE(worst_error(Function::Log, [](double x) { return std::log(x); }, wide), 1.51);
  EXPECT_LE(worst_error(Function::Reciprocal, reciprocal, wide), 1.51);
  EXPECT_LE(worst_error(Function::Reciprocal, reciprocal, narrow), 0.51);
}

TEST(IntegerReference, ReductionsAndPoolsAreNearFloat) {
  Random random(3);
  expect_near_float(reduce_layers(random, 90), 0.76);
  expect_near_float(pool_layers(random, 70), 0.51);
}

// Weights have 10 bits.
TEST(IntegerReference, ResizeIsNearFloat) {
  Random random(4);
  expect_near_float(resize_layers(random, 40), 0.51, 0x1p-10);
}

TEST(IntegerReference, SoftmaxIsNearFloat) {
  Random random(5);
  const std::vector<TestLayer> layers = softmax_layers(random, 160);
  expect_near_float(those_that(layers, reads_int8), 0.51, 1e-4);
  // TFLite Micro's 16-bit exponential never falls below exp(-10).
  expect_near_float(those_that(layers, reads_int16), 0.51, 70 * std::exp(-10));
}

TEST(IntegerReference, NormIsNearFloat) {
  Random random(6);
  // The error is a share of the weight, which one output alone can be far smaller than.
  const auto several = [](const Node& node, const Graph& graph) {
    return graph[node.output()].type.elements() > 1;
  };
  expect_near_float(those_that(norm_layers(random, 90), several), 0.51, 5e-5);
}

TEST(IntegerReference, ConstantLineNormalizesToItsBias) {
  const Array gamma = Array::from_floats({3}, std::vector<float>{50, -50, 9});
  const Array beta = Array::from_floats({3}, std::vector<float>{1, -2, 3});
  Norm op;
  op.epsilon = 0;
  EXPECT_THAT(run_op(op, {int8_array({3}, {-77, -77, -77}), gamma, beta}).integers(),
              ElementsAre(1, -2, 3));
}

TEST(IntegerReference, AverageSendsTiesAwayFromZeroAndCountsPaddingAsZero) {
  Pool2d op;
  op.kind = Pool2d::Kind::Average;
  op.window.y = {2, 2, 1, 1, 2};
  op.overhang = {1, 0};
  const Array x = int8_array({1, 5, 1, 1}, {9, 1, 2, -1, -2}, 4);
  EXPECT_THAT(run_op(op, {x}).integers(), ElementsAre(9, 2, -2, 4));
  op.count_padding = true;
  EXPECT_THAT(run_op(op, {x}).integers(), ElementsAre(7, 2, -2, 4));
  op.divisor = 1;
  EXPECT_THAT(run_op(op, {x}).integers(), ElementsAre(9, -1, -7, 4));
}

TEST(IntegerReference, MaskedElementsDoNotSetTheMaximum) {
  const Array x = int8_array({2, 3}, {-100, 127, -100, 1, 2, 3});
  const Array mask =
      Array::from_integers({DType::Bool, {2, 3}}, std::vector<int64_t>{1, 0, 1, 0, 0, 0});
  const TensorType output = Softmax().fixed_output(0, DType::Int8).value().with_shape({2, 3});
  EXPECT_THAT(evaluate(Softmax(), std::vector{x, mask}, {&output, 1}).at(0).integers(),
              ElementsAre(0, -128, 0, -128, -128, -128));
}

TEST(IntegerReference, DivisionByZeroSaturates) {
  Binary op;
  op.kind = Binary::Kind::Div;
  EXPECT_THAT(
      run_op(op, {int8_array({4}, {5, -5, 0, 9}), int8_array({4}, {0, 0, 0, -3})}).integers(),
      ElementsAre(127, -128, 0, -3));
}

TEST(FixedPoint, LogarithmIsWithinAMillionth) {
  for (int64_t x = 1 << 19; x <= INT32_MAX; x += x / 37) {
    ASSERT_NEAR(fixed_point::log(static_cast<int32_t>(x), 12) * 0x1p-26,
                std::log(static_cast<double>(x) * 0x1p-19), 1e-6);
  }
}

TEST(LinearSum, IsFoundAndExactOnEveryPair) {
  Random random(7);
  std::vector<int64_t> codes(256);
  std::iota(codes.begin(), codes.end(), INT8_MIN);
  for (int i = 0; i < 16; ++i) {
    Binary op;
    op.kind = random.pick({Binary::Kind::Add, Binary::Kind::Sub});
    op.clamp = random_clamp(random);
    const TensorType a = random.activation_type({256, 1});
    const TensorType b = random.activation_type({256});
    TensorType output = random.activation_type({256, 256});
    output.quantization->scales = {(a.scale() + b.scale()) * random.real(0.15F, 1)};
    // Nearly every sum saturates, or none leaves the zero point.
    if (i < 2) output.quantization->scales[0] *= i == 0 ? 0.02F : 1e4F;
    const auto form = arithmetic::fit_linear_sum(op, a, b, output);
    if (!form) FAIL() << "case " << i;
    const CodeRange clamp = op.limits(output);
    std::vector<int64_t> sums;
    for (const int64_t x : codes) {
      for (const int64_t y : codes) {
        const auto sum =
            static_cast<int32_t>(x * form->a_weight + y * form->b_weight + form->offset);
        sums.push_back(std::clamp(sum >> form->shift, clamp.lowest, clamp.highest));
      }
    }
    const std::vector inputs{Array::from_integers(a, codes), Array::from_integers(b, codes)};
    EXPECT_TRUE(evaluate(op, inputs, {&output, 1}).at(0).integers() == sums) << "case " << i;
  }
}

TEST(ShapeRule, RefusesWhatDoesNotFit) {
  const Array image = int8_array({1, 2, 1, 2}, {1, 2, 3, 4});
  const Array three = Array::from_floats({3}, std::vector<float>{1, 2, 3});
  Resize resize;
  resize.height = 0;
  EXPECT_THROW(run_op(resize, {image}), UserError);
  EXPECT_THROW(run_op(Norm(), {image, three, three}), UserError);
  EXPECT_THROW(run_op(Binary(), {image, three}), UserError);
  EXPECT_THROW(run_op(Softmax(), {image, Array({DType::Bool, {3, 1, 1, 1}})}), UserError);
  EXPECT_THROW(run_op(Pool2d(), {three}), UserError);
}

}  // namespace
}  // namespace thimble::testing
