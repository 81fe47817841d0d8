#include <gtest/gtest.h>

#include "compiler/ops/batch_matmul.h"
#include "tests/support/kernel_harness.h"

namespace thimble::testing {
namespace {

void check_on_helium(const std::string& prefix, const std::vector<TestLayer>& layers) {
  check_kernels("cortex-m55", layers, {.prefix = prefix, .simulator = {.interrupts = true}});
  // The other assembler, on every other layer.
  std::vector<TestLayer> some;
  for (size_t i = 0; i < layers.size(); i += 2) some.push_back(layers[i]);
  check_kernels("cortex-m55", some, {.prefix = prefix, .simulator = {.compiler = "clang"}});
}

// With any clamp and constants, either width, and now and then a rescale factor above 1.
TestLayer varied_conv(Random& random, ConvSpec spec) {
  spec.clamp = random_clamp(random);
  spec.dtype = random.pick({DType::Int8, DType::Int8, DType::Int8, DType::Int16});
  spec.tiny_values = spec.dtype == DType::Int8 && random.chance(0.2F);
  return with_varied_constants(random, conv_layer(random, spec));
}

// A quarter are one-dimensional.
ConvSpec random_geometry(Random& random, int64_t channels, int64_t widest) {
  const bool tall = random.chance(0.25F);
  ConvSpec spec{
      {1, random.integer(1, tall ? 40 : 5), tall ? 1 : random.integer(1, widest), channels}};
  spec.window.y = random_axis(random, spec.input[1]);
  if (!tall) spec.window.x = random_axis(random, spec.input[2]);
  return spec;
}

TEST(HeliumMatrix, DirectMatchesTheReference) {
  Random random(1);
  std::vector<TestLayer> layers;
  for (const int64_t depth :
       {1, 3, 8, 9, 16, 17, 24, 32, 40, 48, 64, 90, 96, 112, 128, 129, 144, 150, 170, 300}) {
    for (const int64_t width : {int64_t{1}, random.integer(2, 7)}) {
      const int64_t height = width == 1 ? random.pick({1, 1, 5}) : random.integer(1, 4);
      const int64_t outputs =
          random.chance(0.25F) ? random.integer(60, 270) : random.integer(1, 40);
      layers.push_back(varied_conv(random, {{1, height, width, depth}, outputs}));
    }
  }
  layers.push_back(varied_conv(random, {{2, 3, 5, 64}, 64}));
  layers.push_back(varied_conv(random, {{1, 4, 2, 128}, 128}));
  layers.push_back(varied_conv(random, {{1, 7, 2, 132}, 132}));
  layers.push_back(varied_conv(random, {{1, 30, 30, 144}, 16}));
  layers.push_back(varied_conv(random, {{1, 6, 9, 16}, 24, {{1, 2}, {1, 2}}}));
  layers.push_back(varied_conv(random, {{1, 3, 12, 5}, 9, {{}, {3, 2}}}));
  layers.push_back(varied_conv(random, {{1, 14, 2, 7}, 12, {{4, 2}, {2}}}));
  for (int i = 0; i < 10; ++i) {
    ConvSpec line{{1, random.integer(1, 30), 1, random.pick({1, 3, 16})},
                  random.pick({5, 16, 136})};
    line.window.y = random_axis(random, line.input[1]);
    line.window.y.dilation = 1;
    layers.push_back(varied_conv(random, line));
  }
  for (const Shape& input : {Shape{640}, Shape{5, 33}, Shape{2, 3, 2, 20}})
    layers.push_back(linear_layer(random, input, 70, random_clamp(random)));
  check_on_helium("helium.direct", layers);
}

TEST(HeliumMatrix, ConvMatchesTheReference) {
  Random random(2);
  std::vector<TestLayer> layers;
  for (int i = 0; i < 40; ++i) {
    const int64_t groups = random.pick({1, 1, 1, 2, 3});
    ConvSpec spec = random_geometry(random, groups * random.pick({1, 2, 3, 4, 7, 16, 21, 40}), 20);
    spec.groups = groups;
    spec.output_channels = groups * random.integer(1, 20);
    layers.push_back(varied_conv(random, spec));
  }
  for (const Shape& input : {Shape{1, 5, 40, 3}, Shape{1, 4, 9, 150}, Shape{2, 3, 8, 64}}) {
    for (const int64_t stride : {1, 2})
      layers.push_back(varied_conv(random, {input, 8, same_window(input, 3, stride)}));
  }
  layers.push_back(varied_conv(random, {{1, 3, 4, 4}, 140, same_window({1, 3, 4}, 3, 1)}));
  check_on_helium("helium.conv", layers);
}

// Tall enough for a strip to slide to the end of its scratch, and start again.
TEST(HeliumMatrix, SlidingStripsMatchTheReference) {
  Random random(10);
  std::vector<TestLayer> layers;
  for (const int64_t channels : {1, 3, 4, 8, 12, 20, 24, 28, 40, 64}) {
    ConvSpec spec{{1, random.integer(12, 24), random.integer(3, 12), channels},
                  random.integer(1, 12)};
    const int64_t size = random.integer(2, 5);
    spec.window.y = {size, random.integer(1, size - 1), 1, random.integer(0, size - 1),
                     random.integer(0, size - 1)};
    spec.window.x = WindowAxis{3, random.integer(1, 2)}.padded_same(spec.input[2]);
    layers.push_back(varied_conv(random, spec));
  }
  check_on_helium("helium.conv", layers);
}

// Short filters and many pixels, or few filters.
TEST(HeliumMatrix, QuadsMatchTheReference) {
  Random random(9);
  std::vector<TestLayer> layers;
  const auto add = [&](ConvSpec spec) {
    spec.clamp = random.chance(0.5F) ? Clamp{.min = 0} : random_clamp(random);
    spec.dtype = random.pick({DType::Int8, DType::Int8, DType::Int16});
    layers.push_back(conv_layer(random, spec));
  };
  for (const int64_t depth : {3, 8, 11, 16, 24, 32, 47, 64, 100}) {
    add({{1, random.integer(2, 9), random.pick({4, 7, 12, 70}), depth}, random.integer(1, 7)});
    add({{1, random.integer(9, 70), random.pick({1, 6}), depth}, random.pick({8, 10, 16})});
  }
  for (const int64_t channels : {1, 3, 6}) {
    const Shape input{1, 4, random.integer(9, 60), channels};
    add({input, 6, same_window(input, 3, random.integer(1, 2)), channels == 6 ? 2 : 1});
    add({{1, 50, 1, channels}, 4, {WindowAxis{5}.padded_same(50), {}}});
  }
  // Two passes between padded ends, with an output that overlaps its input.
  for (const int64_t channels : {8, 16})
    add({{1, 60, 1, channels}, channels, {WindowAxis{3}.padded_same(60), {}}});
  check_on_helium("helium.", layers);
}

TEST(HeliumMatrix, DepthwiseMatchesTheReference) {
  Random random(3);
  std::vector<TestLayer> layers;
  const auto add = [&](ConvSpec spec, int64_t multiplier) {
    spec.groups = spec.input[3];
    spec.output_channels = spec.groups * multiplier;
    layers.push_back(varied_conv(random, spec));
  };
  for (int i = 0; i < 36; ++i) {
    ConvSpec spec = random_geometry(random, random.integer(1, i % 2 == 0 ? 18 : 80), 16);
    WindowAxis& x = spec.window.x;
    // A strip that is all padding is left to the general kernel.
    x = WindowAxis{x.size, x.stride, spec.input[2] > 8 ? x.dilation : 1}.padded_same(spec.input[2]);
    add(spec, random.pick({1, 1, 1, 2, 4}));
  }
  for (const Shape& input :
       {Shape{1, 4, 60, 8}, Shape{1, 5, 5, 64}, Shape{1, 3, 3, 130}, Shape{2, 3, 14, 24}}) {
    for (const int64_t stride : {1, 2}) add({input, 0, same_window(input, 3, stride)}, 1);
  }
  for (const int64_t size : {5, 7}) add({{1, 8, 9, 20}, 0, same_window({1, 8, 9}, size, 1)}, 1);
  add({{1, 30, 1, 40}, 0, {{15}, {}}}, 1);
  check_on_helium("helium.depthwise", layers);
}

TEST(HeliumMatrix, PatchesMatchTheReference) {
  Random random(8);
  std::vector<TestLayer> layers;
  const auto add = [&](ConvSpec spec, int64_t multiplier) {
    spec.groups = spec.input[3];
    spec.output_channels = spec.groups * multiplier;
    spec.clamp = random_clamp(random);
    spec.dtype = random.pick({DType::Int8, DType::Int8, DType::Int16});
    layers.push_back(conv_layer(random, spec));
  };
  for (int i = 0; i < 30; ++i) {
    add(random_geometry(random, random.integer(1, i % 2 == 0 ? 9 : 40), 20),
        random.pick({1, 1, 1, 2, 3, 6}));
  }
  for (const Shape& input :
       {Shape{1, 7, 50, 8}, Shape{1, 25, 5, 32}, Shape{1, 3, 3, 130}, Shape{2, 9, 14, 24}}) {
    for (const int64_t stride : {1, 2}) add({input, 0, same_window(input, 3, stride)}, 1);
  }
  for (const int64_t size : {5, 7, 13}) add({{1, 8, 9, 20}, 0, same_window({1, 8, 9}, size, 1)}, 1);
  for (const WindowAxis& axis : {WindowAxis{3}, WindowAxis{3, 1, 8}, WindowAxis{31}})
    add({{1, 70, 1, 24}, 0, {axis.padded_same(70), {}}}, 1);
  add({{1, 20, 20, 1}, 0, same_window({1, 20, 20}, 3, 1)}, 8);
  // One channel has offsets of 16 bits, which the last of these inputs outgrows.
  for (int i = 0; i < 6; ++i) add(random_geometry(random, 1, 30), random.pick({1, 4, 6}));
  add({{1, 300, 250, 1}, 0, {{3, 7, 1, 2, 2}, {3, 9, 1, 1, 1}}}, 2);
  check_on_helium("helium.patches", layers);
}

// Shapes that other libraries have got wrong, and flags under which their assembly has failed.
TEST(HeliumMatrix, KnownTroubleMatchesTheReferenceUnderAnyFlags) {
  Random random(7);
  const Shape line{1, 1, 37, 4};
  const Shape image{1, 8, 8, 4};
  const std::vector<ConvSpec> specs{
      {line, 8, {{}, WindowAxis{5, 4}.padded_same(line[2])}},
      {{1, 8, 1, 1}, 4, {{3, 1, 2, 2, 2}, {}}},
      {{1, 9, 1, 3}, 8, {{5, 1, 1, 2, 2}, {}}},
      {image, 6, same_window(image, 3, 1), 2},
      {{1, 3, 3, 128}, 128, same_window({1, 3, 3}, 3, 1), 128},
      {{1, 49, 10, 1}, 8, {WindowAxis{10, 2}.padded_same(49), WindowAxis{8, 2}.padded_same(10)}},
      {.input = {1, 4, 4, 8},
       .output_channels = 4,
       .window = {{4, 2, 1, 1, 1}, {4, 2, 1, 1, 1}},
       .transposed = true},
      {.input = {2, 1, 9, 4}, .output_channels = 4, .window = {{}, {1, 2}}, .transposed = true}};
  std::vector<TestLayer> layers;
  for (const ConvSpec& spec : specs) layers.push_back(conv_layer(random, spec));
  layers.push_back(make_layer(make_op(BatchMatmul{}), {{random.activations({2, 5, 16})},
                                                       {random.activations({2, 9, 16})}}));
  for (const char* compiler : {"gcc", "clang"}) {
    for (const std::vector<std::string>& flags : {std::vector<std::string>{"-O0"},
                                                  {"-O3", "-fno-omit-frame-pointer"},
                                                  {"-Os", "-mfloat-abi=softfp"}}) {
      check_kernels("cortex-m55", layers,
                    {.prefix = "helium.", .simulator = {.compiler = compiler, .flags = flags}});
    }
  }
}

TEST(HeliumMatrix, SumsOfMoreThan32BitsMatchTheReference) {
  Random random(5);
  std::vector<TestLayer> layers;
  for (const Clamp clamp : {Clamp{}, Clamp{.min = 0}, Clamp{-0.25F, 0.5F}}) {
    layers.push_back(linear_layer(random, {3, random.integer(1200, 1216)}, random.integer(1, 9),
                                  clamp, DType::Int16));
  }
  const Shape input{1, 3, 4, 300};
  layers.push_back(conv_layer(random, {input, 6, same_window(input, 3, 1), 2, {}, DType::Int16}));
  check_on_helium("helium.", layers);
}

TEST(HeliumMatrix, BatchMatmulMatchesTheReference) {
  Random random(6);
  std::vector<TestLayer> layers;
  for (const int64_t depth : {1, 5, 8, 12, 16, 20, 27, 32, 64, 65, 80, 107, 300}) {
    for (const bool b_transposed : {false, true, random.chance(0.5F)}) {
      BatchMatmul op;
      op.b_transposed = b_transposed;
      op.alpha = random.pick({1.0F, 0.125F, -2.0F});
      op.clamp = random.chance(0.3F) ? random_clamp(random) : Clamp{};
      const DType dtype = random.pick({DType::Int8, DType::Int8, DType::Int8, DType::Int16});
      const int64_t columns = random.integer(1, random.pick({4, 20, 70}));
      const int64_t batches = random.pick({1, 2});
      const Shape a{random.pick({1, 2}), random.integer(1, 8), depth};
      const Shape b =
          b_transposed ? Shape{batches, columns, depth} : Shape{batches, depth, columns};
      layers.push_back(make_layer(
          make_op(op),
          {{random.activations(a, dtype)}, {random.activations(b, dtype), random.chance(0.1F)}}));
    }
  }
  check_on_helium("helium.batch_matmul", layers);
}

TEST(HeliumMatrix, TransposedConvMatchesTheReference) {
  Random random(4);
  std::vector<TestLayer> layers;
  for (int i = 0; i < 12; ++i) {
    const int64_t channels = random.integer(1, 10) * 2;
    ConvSpec spec = random_geometry(random, channels, 6);
    spec.groups = random.pick<int64_t>({1, 1, 2, channels});
    spec.output_channels = spec.groups * random.integer(1, spec.groups == channels ? 2 : 9);
    layers.push_back(varied_conv(random, as_transposed(random, spec)));
  }
  check_on_helium("helium.", layers);
}

}  // namespace
}  // namespace thimble::testing
