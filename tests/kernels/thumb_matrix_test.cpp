// The matrix kernels of the cores without vectors: the DSP's and Armv6-M's.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "compiler/lower/matrix/dsp/line_fit.h"
#include "compiler/lower/matrix/thumb/family.h"
#include "compiler/ops/batch_matmul.h"
#include "compiler/ops/linear.h"
#include "tests/support/kernel_harness.h"

namespace thimble::testing {
namespace {

using ThumbLayers = std::vector<TestLayer>;

ConvSpec varied_spec(Random& random, ConvSpec spec, bool may_widen = true) {
  spec.clamp = random_clamp(random);
  spec.dtype = may_widen && random.chance(0.2F) ? DType::Int16 : DType::Int8;
  spec.tiny_values = spec.dtype == DType::Int8 && random.chance(0.2F);
  return spec;
}

TestLayer varied_thumb_conv(Random& random, const ConvSpec& spec, bool may_widen = true) {
  return with_varied_constants(random, conv_layer(random, varied_spec(random, spec, may_widen)));
}

ThumbLayers thumb_linear_layers() {
  Random random(30);
  ThumbLayers layers;
  for (const int64_t depth : {1, 8, 33, 36, 37, 64, 65, 100, 128, 259}) {
    for (const Shape& input : {Shape{depth}, Shape{random.integer(2, 9), depth}}) {
      const ConvSpec spec = varied_spec(random, {});
      layers.push_back(with_varied_constants(
          random, linear_layer(random, input, random.integer(1, 19), spec.clamp, spec.dtype)));
    }
  }
  return layers;
}

ThumbLayers thumb_conv_layers() {
  Random random(31);
  ThumbLayers layers = thumb_linear_layers();
  for (int i = 0; i < 90; ++i) {
    const int64_t groups = random.pick({1, 1, 1, 2, 3});
    const bool column = i % 5 == 0;
    const Shape input{random.pick({1, 1, 1, 2}), random.integer(1, column ? 20 : 5),
                      column ? 1 : random.integer(1, 11),
                      groups * random.pick({1, 2, 3, 4, 5, 7, 8, 14, 16})};
    const Window window{random_axis(random, input[1]),
                        column ? WindowAxis{} : random_axis(random, input[2])};
    layers.push_back(varied_thumb_conv(
        random, {input, groups * random.integer(1, 11), i % 3 == 0 ? Window{} : window, groups}));
  }
  // Hot enough to be unrolled in full, long enough for several strips, and past the reach of
  // immediate offsets.
  for (const int64_t depth : {8, 36, 64, 70}) {
    layers.push_back(varied_thumb_conv(random, {{1, 9, 7, depth}, 22}));
  }
  for (const Shape& input : {Shape{1, 3, 70, 3}, Shape{1, 4, 9, 40}}) {
    layers.push_back(varied_thumb_conv(random, {input, 9, same_window(input, 3, 1)}));
  }
  layers.push_back(linear_layer(random, {3, 2100}, 5));
  for (const int64_t channels : {4, 13}) {
    layers.push_back(conv_layer(
        random, {.input = {1, 1, 3, 2500}, .output_channels = channels, .tiny_values = true}));
  }
  // Weights of -128.
  for (const int64_t depth : {5, 30, 64, 150}) {
    TestLayer layer = linear_layer(random, {random.pick({1, 4, 5}), depth}, random.integer(12, 19),
                                   random_clamp(random));
    edit_constant(layer, 1, [&](std::vector<int64_t>& values) {
      for (int64_t& value : values) value = random.chance(0.2F) ? -128 : value;
    });
    layers.push_back(layer);
  }
  layers.push_back(linear_layer(random, {5, 3}, 4101));
  return layers;
}

ThumbLayers thumb_depthwise_layers() {
  Random random(32);
  ThumbLayers layers;
  const auto add = [&](const Shape& input, const Window& window, int64_t multiplier = 1) {
    layers.push_back(varied_thumb_conv(random, {input, input[3] * multiplier, window, input[3]}));
  };
  for (int i = 0; i < 50; ++i) {
    const Shape input{random.pick({1, 1, 1, 2}), random.integer(1, 5), random.integer(1, 20),
                      random.integer(1, 9)};
    add(input, {random_axis(random, input[1]), random_axis(random, input[2])},
        random.pick({1, 1, 1, 2, 3, 5}));
  }
  // Many rows, so that wide groups pay.
  for (const int64_t size : {3, 5, 7}) {
    for (const int64_t stride : {1, 2}) {
      for (const int64_t width : {5, 14, 33}) {
        const Shape input{1, 12, width, 11};
        add(input, same_window(input, size, stride));
      }
    }
  }
  add({1, 2, 8, 900}, same_window({1, 2, 8}, 3, 1));
  return layers;
}

ThumbLayers thumb_depthwise_1d_layers() {
  Random random(33);
  ThumbLayers layers;
  for (const int64_t size : {1, 2, 3, 3, 4, 5, 7, 10, 11, 15, 29}) {
    for (const bool padded : {false, true}) {
      const WindowAxis axis{size, random.pick({1, 1, 2, 3}), size < 8 ? random.pick({1, 2, 3}) : 1};
      const Shape input{1, axis.span() + random.integer(0, 40), 1, random.integer(1, 40)};
      const Window window{padded ? axis.padded_same(input[1]) : axis, {}};
      layers.push_back(
          varied_thumb_conv(random, {input, input[3] * random.pick({1, 1, 2}), window, input[3]}));
    }
  }
  return layers;
}

ThumbLayers thumb_transposed_layers() {
  Random random(34);
  ThumbLayers layers;
  for (int i = 0; i < 24; ++i) {
    const int64_t groups = random.pick({1, 1, 2});
    const bool column = i % 4 == 0;
    const Shape input{1, random.integer(1, column ? 9 : 4), column ? 1 : random.integer(1, 6),
                      groups * random.integer(1, 9)};
    ConvSpec spec{input, groups * random.integer(1, 6), {}, groups};
    spec.transposed = true;
    for (WindowAxis* axis : {&spec.window.y, &spec.window.x}) {
      if (column && axis == &spec.window.x) continue;
      *axis = random_axis(random, 1);
      axis->pad_before = random.integer(0, axis->span() / 2);
      axis->pad_after = random.integer(-1, (axis->span() - 1) / 2);
    }
    layers.push_back(varied_thumb_conv(random, spec));
  }
  return layers;
}

ThumbLayers thumb_matmul_layers() {
  Random random(35);
  ThumbLayers layers;
  const auto add = [&](int64_t rows, int64_t columns, int64_t depth) {
    const DType dtype = random.chance(0.3F) ? DType::Int16 : DType::Int8;
    BatchMatmul op;
    op.b_transposed = random.chance(0.5F);
    op.alpha = random.pick({1.0F, 0.125F, dtype == DType::Int8 ? -0.3F : 0.3F});
    op.clamp = random_clamp(random);
    const int64_t batches = random.integer(1, 3);
    Shape b{random.pick({batches, batches, int64_t{1}}), depth, columns};
    if (op.b_transposed) std::swap(b[1], b[2]);
    const Shape a{random.pick({batches, batches, int64_t{1}}), rows, depth};
    layers.push_back(make_layer(
        make_op(op),
        {{random.activations(a, dtype)}, {random.activations(b, dtype), random.chance(0.2F)}}));
  };
  for (int i = 0; i < 50; ++i) {
    add(random.integer(1, 9), random.integer(1, 9),
        random.pick({1, 2, 3, 4, 7, 8, 13, 16, 32, 37, 63, 64, 103}));
  }
  for (int i = 0; i < 3; ++i) {
    add(3, 2, 4100);
    add(2, 4100, 5);
  }
  return layers;
}

// Random layers seldom land on the one sum at which a step could be misplaced, so try them all.
TEST(DspMatrix, FittedLinesAreExactForEverySum) {
  Random random(36);
  constexpr int kCases = 200;
  int fitted = 0;
  for (int i = 0; i < kCases; ++i) {
    const auto zero_point = static_cast<int32_t>(random.pick({-128, -128, -128, -7, 0}));
    const thumb::Filters layer{DType::Int8,
                               zero_point,
                               {zero_point + random.pick({0, 0, 9}), random.pick({127, 127, 60})}};
    const int exponent = static_cast<int>(random.integer(-7, -1));
    const int64_t reach = 600 << -exponent;
    const double mantissa = i % 8 == 0 ? 0.5 : random.real(0.5F, 0.999F) + random.real(0, 1) * 1e-8;
    const thumb::Filter filter{.sums = {-reach / 8, reach},
                               .multiplier = Multiplier::from(std::ldexp(mantissa, exponent))};
    const int scale = random.pick({0, 8});
    const int shift = std::max(0, scale - exponent - static_cast<int>(random.integer(1, 4)));
    const auto line = dsp::fit_line(layer, filter, {scale, shift, layer.clamp.lowest});
    if (!line) continue;
    ++fitted;
    const auto clamped = [&](int64_t code) {
      return std::clamp<int64_t>(code, layer.clamp.lowest, layer.clamp.highest);
    };
    for (int64_t sum = filter.sums.least; sum <= filter.sums.most; ++sum) {
      const int64_t high = (sum * (1 << scale) + line->offset) * line->multiplier >> 32;
      const int64_t code = clamped(((high + line->addend) >> shift) + layer.clamp.lowest);
      if (code != clamped(filter.multiplier.apply(static_cast<int32_t>(sum)) + zero_point)) {
        FAIL() << "case " << i << ": sum " << sum << " gives " << code;
      }
    }
  }
  EXPECT_EQ(fitted, kCases);
}

// Shapes on which other libraries' kernels have gone wrong.
ThumbLayers thumb_troublesome_layers() {
  Random random(37);
  const WindowAxis halving{.size = 4, .stride = 2, .pad_before = 1, .pad_after = 1};
  ThumbLayers layers;
  for (const ConvSpec& spec :
       std::vector<ConvSpec>{{{1, 8, 1, 1}, 1, {WindowAxis{3, 1, 2}.padded_same(8), {}}},
                             {{1, 1, 18, 4}, 4, {{}, WindowAxis{5, 4}.padded_same(18)}},
                             {{1, 8, 8, 4}, 6, same_window({1, 8, 8}, 3, 1), 2},
                             {{1, 8, 8, 128}, 128, same_window({1, 8, 8}, 3, 1), 128},
                             {.input = {1, 4, 4, 8},
                              .output_channels = 4,
                              .window = {halving, halving},
                              .transposed = true},
                             {.input = {2, 1, 9, 4},
                              .output_channels = 4,
                              .window = {{}, {1, 2, 1, 0, -1}},
                              .transposed = true}}) {
    layers.push_back(conv_layer(random, spec));
  }
  return layers;
}

// Every fourth layer of each kind, from the one at `first`, and the troublesome ones.
ThumbLayers thumb_sample(size_t first) {
  ThumbLayers sample = thumb_troublesome_layers();
  for (const auto& make : {thumb_conv_layers, thumb_depthwise_layers, thumb_depthwise_1d_layers,
                           thumb_transposed_layers, thumb_matmul_layers}) {
    const ThumbLayers layers = make();
    for (size_t i = first; i < layers.size(); i += 4) sample.push_back(layers[i]);
  }
  return sample;
}

// Tall and padded, with enough channels for chunks.
ThumbLayers thumb_roomy_layers() {
  Random random(38);
  ThumbLayers layers = thumb_sample(0);
  for (int i = 0; i < 60; ++i) {
    const int64_t groups = random.pick({1, 1, 1, 1, 2});
    const Shape input{1, random.integer(2, 9), random.integer(2, 9),
                      groups * random.pick({2, 4, 4, 6, 8, 12, 32})};
    const Window window = i % 4 == 0 ? Window{}
                          : i % 4 == 1
                              ? Window{random_axis(random, input[1]), random_axis(random, input[2])}
                              : same_window(input, random.pick({3, 3, 5}), random.pick({1, 2}));
    layers.push_back(
        varied_thumb_conv(random, {input, groups * random.integer(1, 40), window, groups}));
  }
  return layers;
}

const std::vector<int64_t> kSpareScratch = {700, 2000, 5000, 30'000};

TEST(DspMatrix, WithScratchToSpare) {
  check_kernels("cortex-m4", thumb_roomy_layers(),
                {.prefix = "dsp.", .spare_scratch = kSpareScratch});
}

TEST(Armv6mMatrix, WithScratchToSpare) {
  check_kernels("cortex-m0plus", thumb_roomy_layers(),
                {.prefix = "armv6m.", .spare_scratch = kSpareScratch});
}

ThumbLayers winograd_layers() {
  Random random(39);
  ThumbLayers layers;
  const auto axis = [&] { return WindowAxis{3, 1, 1, random.integer(0, 3), random.integer(0, 3)}; };
  for (int i = 0; i < 40; ++i) {
    const bool column = i % 4 == 0;
    const Shape input{random.pick({1, 1, 1, 2}), random.integer(3, column ? 21 : 7),
                      column ? random.pick({1, 1, 3}) : random.integer(4, 9),
                      random.pick({4, 4, 8, 12, 16, 28, 36, 72})};
    layers.push_back(varied_thumb_conv(
        random, {input, 2 * random.integer(1, 10), {axis(), column ? WindowAxis{} : axis()}},
        false));
  }
  // The largest operands that the transforms can make.
  TestLayer extreme = conv_layer(random, {{1, 6, 6, 8}, 8, same_window({1, 6, 6}, 3, 1)});
  edit_constant(extreme, 1, [&](std::vector<int64_t>& values) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = i % 2 == 0 ? -128 : 127;
  });
  for (int8_t& value : extreme.inputs[0].mutable_values<int8_t>())
    value = random.chance(0.5F) ? -128 : 127;
  layers.push_back(extreme);
  return layers;
}

TEST(DspMatrix, Winograd) {
  const std::vector<int64_t> spare = {18'000, 30'000};
  check_kernels("cortex-m4", winograd_layers(), {.prefix = "dsp.winograd", .spare_scratch = spare});
  check_kernels(
      "cortex-m7", winograd_layers(),
      {.prefix = "dsp.winograd", .simulator = {.compiler = "clang"}, .spare_scratch = spare});
}

// The greatest and least sums of that depth, in every combination of neighbours.
TestLayer extreme_sums_layer(int64_t depth, Clamp clamp) {
  constexpr int64_t kPixels = 17, kChannels = 7;
  const auto extremes = [=](int64_t lines, int64_t period) {
    Array array({DType::Int8, {lines, depth}, Quantization::per_tensor(0.01F)});
    for (int64_t i = 0; i < lines * depth; ++i)
      array.mutable_values<int8_t>()[i] = i / depth % period < 2 ? INT8_MIN : INT8_MAX;
    return array;
  };
  Linear op;
  op.clamp = clamp;
  const Array bias({DType::Int32, {kChannels}, Quantization::per_tensor(0.01F * 0.01F)});
  return make_layer(make_op(op),
                    {{extremes(kPixels, 4)}, {extremes(kChannels, 5), true}, {bias, true}});
}

ThumbLayers triple_layers() {
  Random random(40);
  ThumbLayers layers;
  for (int i = 0; i < 60; ++i) {
    const bool column = i % 4 == 0;
    const Shape input{random.pick({1, 1, 1, 2}), column ? random.integer(30, 50) : 9,
                      column ? 1 : random.integer(6, 13), random.pick({1, 2, 3, 5, 8})};
    const auto axis = [&](int64_t dilation) {
      return WindowAxis{random.integer(1, 3), random.integer(1, 2), dilation, random.integer(0, 3),
                        random.integer(0, 3)};
    };
    const Window window{axis(column ? 1 : random.integer(1, 2)), column ? WindowAxis{} : axis(1)};
    layers.push_back(varied_thumb_conv(random, {input, random.integer(1, 19), window}, false));
  }
  for (const int64_t depth : {1, 15, 16, 31, 48, 67, 90}) {
    for (const Shape& input : {Shape{1, 12 + depth % 5, 1, depth}, Shape{1, 8, 9, depth}})
      layers.push_back(varied_thumb_conv(random, {input, random.integer(1, 23)}, false));
  }
  // Some of the varied constants give larger sums.
  std::erase_if(layers, [target = find_target("cortex-m4")](const TestLayer& each) {
    return std::holds_alternative<Refusal>(
        dsp::lower_triples({each.graph, each.graph.nodes[0], target, 2'000, {}, true}));
  });
  EXPECT_GT(layers.size(), 40);
  // Within 2% of the ends of their fields.
  for (const Clamp clamp : {Clamp{}, Clamp{0}}) layers.push_back(extreme_sums_layer(63, clamp));
  return layers;
}

TEST(DspMatrix, Triples) {
  const std::vector<int64_t> spare = {2'000, 30'000};
  check_kernels("cortex-m4", triple_layers(), {.prefix = "dsp.triples", .spare_scratch = spare});
  check_kernels(
      "cortex-m7", triple_layers(),
      {.prefix = "dsp.triples", .simulator = {.compiler = "clang"}, .spare_scratch = spare});
}

// A row of staged weights that is one pair longer than a load reaches.
TEST(Armv6mMatrix, DepthsAroundTheReachOfALoad) {
  Random random(42);
  ThumbLayers layers;
  for (const int64_t depth : {64, 65, 65, 65, 66, 66, 66, 66, 67})
    layers.push_back(conv_layer(random, {{1, 16, 8, depth}, 16}));
  check_kernels("cortex-m0plus", layers, {.prefix = "armv6m.conv", .spare_scratch = {8'000}});
}

TEST(Armv6mMatrix, SumsAroundTheLimitOfTheShortRescale) {
  ThumbLayers layers;
  for (const int64_t depth : {127, 128, 200}) {
    for (const Clamp clamp : {Clamp{}, Clamp{0}})
      layers.push_back(extreme_sums_layer(depth, clamp));
  }
  check_kernels("cortex-m0plus", layers, {.prefix = "armv6m.conv"});
}

ThumbLayers plane_layers() {
  Random random(41);
  ThumbLayers layers;
  const auto add = [&](const Shape& input, const Window& window) {
    layers.push_back(varied_thumb_conv(random, {input, input[3], window, input[3]}));
  };
  for (int i = 0; i < 60; ++i) {
    const bool column = i % 5 == 0;
    const Shape input{random.pick({1, 1, 1, 2}), random.integer(3, column ? 40 : 19),
                      column ? 1 : random.integer(3, 19), random.pick({4, 5, 7, 8, 14, 37})};
    const auto axis = [&](int64_t dilation) {
      return WindowAxis{random.integer(1, 4 - dilation), random.integer(1, 3), dilation,
                        random.integer(0, 3), random.integer(0, 3)};
    };
    const int64_t dilation = column ? 1 : random.pick({1, 1, 2});
    add(input, i % 3 == 0 && !column ? same_window(input, random.pick({3, 3, 4, 5}), 1)
                                     : Window{axis(dilation), column ? WindowAxis{} : axis(1)});
  }
  // Long filters, images smaller than the window, and steps past the reach of immediate offsets.
  add({1, 50, 1, 6}, {{31, 1, 1, 15, 15}, {}});
  add({1, 50, 1, 4}, {{8, 2, 1, 7, 0}, {}});
  for (const Shape& input : {Shape{1, 2, 2, 40}, Shape{1, 1, 3, 9}, Shape{1, 9, 8, 600}})
    add(input, same_window(input, 5, 1));
  return layers;
}

TEST(DspMatrix, Planes) {
  const std::vector<int64_t> spare = {30'000};
  check_kernels("cortex-m4", plane_layers(), {.prefix = "dsp.planes", .spare_scratch = spare});
  check_kernels(
      "cortex-m33", plane_layers(),
      {.prefix = "dsp.planes", .simulator = {.compiler = "clang"}, .spare_scratch = spare});
}

// These cores get their instructions in another order.
TEST(DspMatrix, OnOverlappingPipelinesWithClangAndInterrupts) {
  check_kernels("cortex-m7", thumb_sample(0),
                {.prefix = "dsp.", .simulator = {.compiler = "clang", .interrupts = true}});
  check_kernels("cortex-m33", thumb_sample(1),
                {.prefix = "dsp.", .simulator = {.flags = {"-O3", "-flto"}}});
}

TEST(Armv6mMatrix, WithClangAndInterrupts) {
  check_kernels("cortex-m23", thumb_sample(2),
                {.prefix = "armv6m.",
                 .simulator = {.compiler = "clang", .flags = {"-O0"}, .interrupts = true}});
}

TEST(DspMatrix, BatchMatmul) {
  check_kernels("cortex-m4", thumb_matmul_layers(), {.prefix = "dsp.batch_matmul"});
}

TEST(Armv6mMatrix, BatchMatmul) {
  check_kernels("cortex-m0", thumb_matmul_layers(), {.prefix = "armv6m.batch_matmul"});
}

TEST(DspMatrix, Convolution) {
  check_kernels("cortex-m4", thumb_conv_layers(), {.prefix = "dsp.conv"});
}

TEST(DspMatrix, Depthwise) {
  check_kernels("cortex-m4", thumb_depthwise_layers(), {.prefix = "dsp.depthwise"});
}

TEST(DspMatrix, Depthwise1d) {
  check_kernels("cortex-m4", thumb_depthwise_1d_layers(), {.prefix = "dsp.depthwise_1d"});
}

TEST(DspMatrix, TransposedConvolution) {
  check_kernels("cortex-m4", thumb_transposed_layers(), {.prefix = "dsp.transposed_conv"});
}

TEST(Armv6mMatrix, Convolution) {
  check_kernels("cortex-m0", thumb_conv_layers(), {.prefix = "armv6m.conv"});
}

TEST(Armv6mMatrix, Depthwise) {
  check_kernels("cortex-m0", thumb_depthwise_layers(), {.prefix = "armv6m.depthwise"});
}

TEST(Armv6mMatrix, Depthwise1d) {
  check_kernels("cortex-m0", thumb_depthwise_1d_layers(), {.prefix = "armv6m.depthwise_1d"});
}

TEST(Armv6mMatrix, TransposedConvolution) {
  check_kernels("cortex-m0", thumb_transposed_layers(), {.prefix = "armv6m.transposed_conv"});
}

TEST(Armv6mMatrix, MatrixVector) {
  check_kernels("cortex-m0", thumb_linear_layers(), {.prefix = "armv6m.matvec"});
}

}  // namespace
}  // namespace thimble::testing
