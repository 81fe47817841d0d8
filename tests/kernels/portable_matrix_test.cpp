#include <gtest/gtest.h>

#include "compiler/ops/batch_matmul.h"
#include "tests/support/kernel_harness.h"

namespace thimble::testing {
namespace {

std::vector<TestLayer> portable_matrix_layers() {
  Random random(2);
  std::vector<TestLayer> layers;
  for (int i = 0; i < 24; ++i) {
    const int64_t groups = random.integer(1, 3);
    const Shape input{random.pick({1, 1, 2}), random.integer(1, 7), random.integer(1, 7),
                      groups * random.integer(1, 4)};
    ConvSpec spec{input,
                  groups * random.integer(1, 3),
                  {random_axis(random, input[1]), random_axis(random, input[2])},
                  groups,
                  random_clamp(random),
                  random.pick({DType::Int8, DType::Int8, DType::Int16})};
    spec.tiny_values = spec.dtype == DType::Int8 && random.chance(0.3F);
    if (i % 3 == 0) spec = as_transposed(random, spec);
    layers.push_back(conv_layer(random, spec));
  }
  for (const DType dtype : {DType::Int8, DType::Int16}) {
    for (const Shape& input : {Shape{7}, Shape{3, 5}, Shape{1, 4, 9}, Shape{2, 3, 2, 5}}) {
      layers.push_back(
          linear_layer(random, input, random.integer(1, 6), random_clamp(random), dtype));
    }
    for (const bool b_transposed : {false, true}) {
      BatchMatmul op;
      op.b_transposed = b_transposed;
      op.alpha = b_transposed ? 0.25F : -3;
      const Shape b = b_transposed ? Shape{1, 4, 7} : Shape{3, 7, 4};
      layers.push_back(make_layer(make_op(op), {{random.activations({3, 5, 7}, dtype)},
                                                {random.activations(b, dtype), b_transposed}}));
    }
  }
  for (const size_t index : {0, 1, 2, 25, 28, 29}) layers.push_back(in_float(layers[index]));
  return layers;
}

TEST(PortableMatrix, MatchesTheReference) {
  for (const char* target : {"host", "cortex-m0plus", "cortex-m4"}) {
    check_kernels(target, portable_matrix_layers(), {.prefix = "scalar."});
  }
}

TEST(FloatMatrix, MatchesTheReference) {
  Random random(3);
  std::vector<TestLayer> layers;
  for (int i = 0; i < 16; ++i) {
    const int64_t channels = random.integer(4, 19);
    const int64_t groups = random.pick<int64_t>({1, 1, 2, channels});
    const bool depthwise = groups == channels;
    const Shape input{random.pick({1, 2}), random.integer(1, 6), random.integer(1, 7),
                      depthwise ? channels : groups * random.integer(1, 9)};
    const Window window{random_axis(random, input[1]), random_axis(random, input[2])};
    layers.push_back(in_float(conv_layer(random, {input, depthwise ? channels : groups * channels,
                                                  window, groups, random_clamp(random)})));
  }
  for (const int64_t groups : {1, 1, 2, 8}) {
    const Window window{{random.integer(2, 4), 2}, {random.integer(3, 5), random.integer(1, 3)}};
    layers.push_back(in_float(conv_layer(
        random, as_transposed(random, {{2, 3, 5, 8}, 8, window, groups, random_clamp(random)}))));
  }
  for (const int64_t rows : {1, 2, 9}) {
    layers.push_back(in_float(linear_layer(random, {rows, 11}, 150, random_clamp(random))));
    BatchMatmul op;
    op.b_transposed = rows == 2;
    op.alpha = -0.5F;
    const Shape b = op.b_transposed ? Shape{1, 5, 7} : Shape{2, 7, 13};
    layers.push_back(in_float(
        make_layer(make_op(op), {{random.activations({2, rows, 7})}, {random.activations(b)}})));
  }
  check_kernels("cortex-m55", layers, {.prefix = "helium.", .simulator = {.compiler = "clang"}});
  layers.push_back(
      in_float(conv_layer(random, {{1, 4, 5, 3}, 3, same_window({1, 4, 5}, 3, 1), 3})));
  check_kernels("cortex-m4", layers, {.prefix = "dsp."});
}

}  // namespace
}  // namespace thimble::testing
