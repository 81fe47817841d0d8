#pragma once

// Single quantized layers, with data, for the tests of references and kernels.

#include <functional>
#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/ops/support/clamp.h"
#include "compiler/ops/support/window.h"
#include "tests/support/random.h"

namespace thimble::testing {

struct Operand {
  Array value;
  bool constant = false;
};

struct TestLayer {
  Graph graph;  // of one node
  Sample inputs;
};

// Unless `outputs` gives their dtypes and parameters, real outputs get those of a Shared input, or
// the operator's fixed ones, or ones that just hold the float reference's results.
TestLayer make_layer(OpPtr op, const std::vector<Operand>& operands, Types outputs = {});

struct ConvSpec {
  Shape input;  // [N, H, W, C]
  int64_t output_channels = 1;
  Window window;
  int64_t groups = 1;
  Clamp clamp;
  DType dtype = DType::Int8;
  bool transposed = false;
  // Weights of -1, 0 and 1 and inputs near zero give a rescale factor near 1, or above it.
  bool tiny_values = false;
};

// With random data, and a random scale for each channel.
TestLayer conv_layer(Random& random, const ConvSpec& spec);
TestLayer linear_layer(Random& random, const Shape& input, int64_t output_channels,
                       Clamp clamp = {}, DType dtype = DType::Int8);

// Changes the codes of one of the node's constant inputs.
void edit_constant(TestLayer& layer, size_t input,
                   const std::function<void(std::vector<int64_t>&)>& edit);
// Kernels choose their arithmetic by a layer's weights, biases and scales, so this varies them as
// real models do.
TestLayer with_varied_constants(Random& random, TestLayer layer);
// An int8 conv2d or linear with a function fused into it, whose neighbouring codes are far apart.
TestLayer with_table(TestLayer layer);
// The same layer and data, dequantized.
TestLayer in_float(TestLayer layer);

// Square, with SAME padding for this [N, H, W, C].
Window same_window(const Shape& input, int64_t size, int64_t stride);
// With a random crop or output padding in place of its padding.
ConvSpec as_transposed(Random& random, ConvSpec spec);

// None, ReLU, ReLU6 or a narrow one.
Clamp random_clamp(Random& random);
// Small, with any stride, dilation and padding, and fitting an input of this extent.
WindowAxis random_axis(Random& random, int64_t input_extent);

}  // namespace thimble::testing
