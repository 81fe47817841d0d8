#include <gtest/gtest.h>

#include <cmath>

#include "compiler/lower/attention/blocks.h"
#include "compiler/ops/attention.h"
#include "compiler/ops/embedding.h"
#include "compiler/ops/gated_product.h"
#include "compiler/ops/rotary.h"
#include "compiler/ops/support/evaluate.h"
#include "compiler/quantize/weights.h"
#include "tests/support/kernel_harness.h"

namespace thimble::testing {
namespace {

enum class TestMask : uint8_t { None, Position, Bool };

struct AttentionSpec {
  int64_t batches, key_heads, group, queries, length, depth, width;
  DType dtype;
  TestMask mask;
  bool positions_last;
  float sharpness = 3;  // the deviation of the scores
};

Array random_mask(Random& random, const AttentionSpec& spec) {
  const auto some = [&](int64_t extent) { return random.chance(0.5F) ? extent : 1; };
  const Shape lines{some(spec.batches), some(spec.key_heads * spec.group), some(spec.queries)};
  const bool by_position = spec.mask == TestMask::Position;
  std::vector<int64_t> values;
  for (int64_t line = 0; line < element_count(lines); ++line) {
    const int64_t end = random.chance(0.1F) ? -3 : random.integer(1, spec.length + 2);
    const int64_t begin = random.chance(0.5F) ? 0 : random.integer(0, spec.length / 2);
    if (by_position) values.push_back(end);
    for (int64_t j = 0; !by_position && j < spec.length; ++j)
      values.push_back(j >= begin && j < end && random.chance(0.8F) ? 1 : 0);
  }
  return Array::from_integers({by_position ? DType::Int32 : DType::Bool,
                               {lines[0], lines[1], lines[2], by_position ? 1 : spec.length}},
                              values);
}

TestLayer attention_layer(Random& random, const AttentionSpec& spec) {
  Attention op;
  for (Permutation& order : op.orders) {
    order = random.chance(0.5F) ? Permutation{0, 2, 1} : random.permutation(3);
    order.push_back(Attention::kChannel);
  }
  if (spec.positions_last) op.orders[Attention::kValues] = {0, 1, 3, 2};
  op.position_offset = static_cast<int32_t>(random.integer(-1, 1));
  op.blank_is_uniform = random.chance(0.5F);
  const std::array<Shape, 3> shapes{
      {{spec.batches, spec.key_heads * spec.group, spec.queries, spec.depth},
       {spec.batches, spec.key_heads, spec.length, spec.depth},
       {spec.batches, spec.key_heads, spec.length, spec.width}}};
  std::vector<Operand> operands;
  for (size_t i = 0; i < shapes.size(); ++i) {
    TensorType type = random.activation_type(permuted(shapes[i], op.orders[i]), spec.dtype);
    if (i == Attention::kQueries) type.quantization->zero_point = 0;
    operands.push_back({random.array(type), i > 0 && random.chance(0.1F)});
  }
  const auto codes = static_cast<float>(highest_value(spec.dtype));
  op.scale = 3 * spec.sharpness / std::sqrt(static_cast<float>(spec.depth)) / codes / codes /
             operands[0].value.type().scale() / operands[1].value.type().scale();
  if (spec.mask != TestMask::None)
    operands.push_back({random_mask(random, spec), random.chance(0.3F)});
  return make_layer(make_op(op), operands);
}

std::vector<TestLayer> attention_layers(uint32_t seed) {
  Random random(seed);
  std::vector<TestLayer> layers;
  for (int i = 0; i < 60; ++i) {
    const int64_t depth = random.pick({1, 3, 4, 8, 8, 12, 16, 16, 20, 24, 37, 64, 100});
    layers.push_back(attention_layer(
        random, {random.pick({1, 1, 2}), random.integer(1, 2), random.pick({1, 1, 2, 3}),
                 random.pick({1, 2, 3, 5}), random.pick({1, 2, 4, 7, 8, 17, 24, 35, 64, 99}), depth,
                 random.chance(0.6F) ? depth : random.integer(1, 21),
                 i % 5 < 3 ? DType::Int8 : DType::Int16, static_cast<TestMask>(i % 3),
                 random.chance(0.7F), random.pick({3.F, 3.F, 1.F, 1e-4F, 1e4F})}));
  }
  // Strides beyond what a load can encode.
  for (const DType dtype : {DType::Int8, DType::Int16})
    layers.push_back(
        attention_layer(random, {1, 1, 2, 1, 1501, 4, 5, dtype, TestMask::None, true}));
  return layers;
}

std::vector<TestLayer> rotary_layers(bool by_channel) {
  Random random(3);
  std::vector<TestLayer> layers;
  for (int i = 0; i < 16; ++i) {
    const Shape shape{random.pick({1, 1, 2}), random.integer(1, 4), random.integer(1, 3),
                      random.pick({2, 6, 8, 16, 22})};
    Rotary op;
    op.axis = static_cast<int>(random.integer(1, 2));
    op.interleaved = i % 2 == 0;
    const DType dtype = i % 4 < 2 ? DType::Int8 : DType::Int16;
    const Shape table{random.chance(0.3F) ? 1 : shape[op.axis], shape[3] / (by_channel ? 1 : 2)};
    layers.push_back(make_layer(make_op(op), {{random.activations(shape, dtype)},
                                              {random.activations(table, dtype), i % 3 == 0},
                                              {random.activations(table, dtype)}}));
  }
  return layers;
}

Array random_table(Random& random, int64_t rows, int64_t depth) {
  Array table = random.floats({rows, depth});
  for (int64_t i = 0; i < table.size(); ++i)
    table.mutable_values<float>()[i] *= static_cast<float>(i / depth % 5);
  return quantize(table, DType::Int8, row_scales(table));
}

std::vector<TestLayer> unembedding_layers() {
  Random random(4);
  std::vector<TestLayer> layers;
  for (const DType dtype : {DType::Int8, DType::Int16}) {
    for (const auto& [rows, depth] : {std::pair(2, 3), {7, 16}, {130, 24}, {33, 61}, {9, 288}}) {
      layers.push_back(
          make_layer(make_op(Unembedding{}), {{random.activations({1, depth}, dtype)},
                                              {random_table(random, rows, depth), true},
                                              {random.floats({rows}), true}}));
    }
  }
  return layers;
}

std::vector<TestLayer> embedding_layers() {
  Random random(5);
  Embedding op;
  op.wrap_negative = true;
  const Array indices =
      Array::from_integers({DType::Int32, {2, 2}}, std::vector<int64_t>{4, -1, 0, 8});
  std::vector<TestLayer> layers;
  for (const TensorType& output : {TensorType{DType::Int8, {}, Quantization::per_tensor(0.033F, 5)},
                                   {DType::Int16, {}, Quantization::per_tensor(1.3e-4F)}}) {
    layers.push_back(
        make_layer(make_op(op), {{indices}, {random_table(random, 9, 13), true}}, {&output, 1}));
  }
  return layers;
}

std::vector<TestLayer> gated_layers() {
  Random random(7);
  std::vector<TestLayer> layers;
  for (const DType dtype : {DType::Int8, DType::Int16}) {
    for (const Shape& shape : {Shape{1, 3}, Shape{1, 172}, Shape{5, 9}, Shape{1, 4, 32}}) {
      GatedProduct op;
      op.function = Pointwise::of(random.pick({Function::Silu, Function::Gelu, Function::Sigmoid}));
      op.between = random.activation_type(shape, dtype);
      op.product.kind = Binary::Kind::Mul;
      op.product.clamp = random_clamp(random);
      const Array gate = random.activations(shape, dtype);
      if (dtype == DType::Int16 && !op.function.pieces(gate.type(), op.between).empty()) continue;
      layers.push_back(make_layer(make_op(op), {{gate}, {random.activations(shape, dtype)}}));
    }
  }
  EXPECT_EQ(layers.back().inputs[0].dtype(), DType::Int16);
  return layers;
}

std::vector<TestLayer> joined(std::initializer_list<std::vector<TestLayer>> lists) {
  std::vector<TestLayer> all;
  for (const std::vector<TestLayer>& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

TEST(AttentionKernels, PortableOnesMatchTheReference) {
  std::vector<TestLayer> layers =
      joined({attention_layers(1), rotary_layers(false), rotary_layers(true), unembedding_layers(),
              embedding_layers()});
  for (size_t i = 0, count = layers.size(); i < count; i += i < 60 ? 4 : 1) {
    // Scores that differ by thousands would magnify a float's rounding.
    const auto* const op = layers[i].graph.nodes[0].as<Attention>();
    if (op == nullptr || op->scale < 10) layers.push_back(in_float(layers[i]));
  }
  check_kernels("host", joined({layers, gated_layers()}), {.prefix = "scalar."});
}

TEST(AttentionKernels, Armv6mMatchesTheReference) {
  check_kernels("cortex-m0plus",
                joined({attention_layers(2), gated_layers(), unembedding_layers()}),
                {.prefix = "armv6m."});
}

TEST(AttentionKernels, DspMatchesTheReference) {
  check_kernels("cortex-m4", joined({attention_layers(3), gated_layers(), unembedding_layers()}),
                {.prefix = "dsp."});
}

TEST(AttentionKernels, HeliumMatchesTheReference) {
  check_kernels(
      "cortex-m55",
      joined({attention_layers(4), gated_layers(), rotary_layers(false), unembedding_layers()}),
      {.prefix = "helium."});
}

// With every remainder of a block, a tile and a vector, and the longest rows.
TEST(AttentionKernels, BlocksOfQueriesMatchTheReference) {
  Random random(8);
  std::vector<TestLayer> layers;
  const auto add_layers = [&](DType dtype, int most) {
    for (const auto& [length, depth] : {std::pair(4, 12),
                                        {5, 4},
                                        {6, 7},
                                        {7, 32},
                                        {16, 8},
                                        {19, 5},
                                        {32, 6},
                                        {33, 37},
                                        {65, 16},
                                        {90, 20},
                                        {most, 9},
                                        {most - 1, most / 2}}) {
      layers.push_back(attention_layer(
          random, {random.integer(1, 2), random.integer(1, 2), random.integer(1, 2),
                   random.integer(2, 9), length, depth, random.integer(1, 13), dtype,
                   TestMask::None, true, random.pick({3.F, 1.F, 30.F, 1e-4F})}));
    }
  };
  add_layers(DType::Int8, 256);
  KernelList in_blocks = thimble_kernels();
  for (KernelDescriptor& descriptor : in_blocks) {
    descriptor.lower = [lower = descriptor.lower](Layer layer) {
      layer.variant = attention::kInBlocks;
      layer.scratch_budget = INT32_MAX;
      return lower(layer);
    };
  }
  check_kernels("cortex-m0plus", layers, {.prefix = "armv6m.", .kernels = &in_blocks});
  check_kernels("cortex-m4", layers, {.prefix = "dsp.", .kernels = &in_blocks});
  add_layers(DType::Int16, 128);
  check_kernels("cortex-m55", layers, {.prefix = "helium.", .kernels = &in_blocks});
}

// The largest difference between a layer's integer and float references, in codes.
double largest_error(const TestLayer& layer) {
  const Array codes = Interpreter(layer.graph).run(layer.inputs)[0];
  const TestLayer real = in_float(layer);
  const Array exact = Interpreter(real.graph).run(real.inputs)[0];
  const Array rounded = to_float(codes);
  double largest = 0;
  for (int64_t i = 0; i < exact.size(); ++i)
    largest =
        std::max<double>(largest, std::abs(exact.values<float>()[i] - rounded.values<float>()[i]));
  return largest / codes.type().scale();
}

TEST(AttentionReferences, IntegersFollowFloats) {
  Random random(6);
  for (const DType dtype : {DType::Int8, DType::Int16}) {
    for (const float sharpness : {1e-4F, 1.F, 3.F, 30.F}) {
      const TestLayer layer =
          attention_layer(random, {2, 2, 2, 5, 40, 16, 12, dtype, TestMask::Bool, true, sharpness});
      EXPECT_LT(largest_error(layer), dtype == DType::Int8 ? 3 : 12) << sharpness;
    }
  }
  for (const TestLayer& layer : joined({unembedding_layers(), embedding_layers()}))
    EXPECT_LT(largest_error(layer), 0.6);
  for (const TestLayer& layer : rotary_layers(true))
    EXPECT_LT(largest_error(layer), layer.inputs[0].dtype() == DType::Int8 ? 0.6 : 4);
}

}  // namespace
}  // namespace thimble::testing
