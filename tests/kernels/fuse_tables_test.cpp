#include "compiler/lower/fuse_tables.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "compiler/driver/compile.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/support/builder.h"
#include "compiler/ops/support/evaluate.h"
#include "tests/support/folder.h"
#include "tests/support/layers.h"

namespace thimble::testing {
namespace {

// A convolution, a reshape and a function. Only a portable kernel takes such a stride, so the
// choice does not hang on the tuned ones' prices.
TestLayer convolution_then_function() {
  Random random(1);
  TestLayer layer = conv_layer(random, {{1, 2, 3, 4}, 35, {{2, 1 << 20}, {3, 1 << 20}}});
  Builder b(layer.graph);
  b.set_layer("gelu");
  TensorId& result = layer.graph.outputs[0].tensor;
  result = b.add(Pointwise::of(Function::Gelu), {b.reshape(result, {35})},
                 {DType::Int8, {}, Quantization::per_tensor(b.type(result).scale() / 2, -100)});
  return layer;
}

TEST(FuseTables, TheBytesStayThroughAReshape) {
  const auto [graph, inputs] = convolution_then_function();
  const Program program = lower_graph(graph, {.target = "cortex-m4"});
  verify(program.graph);
  ASSERT_EQ(program.graph.nodes.size(), 2);
  EXPECT_THAT(program.graph.nodes[0].fused, ::testing::ElementsAre("gelu"));
  const Sample expected = Interpreter(graph).run(inputs);
  EXPECT_EQ(Interpreter(program.graph).run(inputs), expected);
  EXPECT_EQ(run_program(program, {inputs}).at(0), expected);
}

TEST(FuseTables, AResultWithAnotherReaderIsKept) {
  Graph graph = convolution_then_function().graph;
  graph.outputs.push_back({{"before"}, graph.nodes[1].output()});
  EXPECT_EQ(fuse_tables(graph, find_target("cortex-m4")).nodes.size(), 3);
}

TEST(FuseTables, CmsisNnKeepsItsLayers) {
  const CompileOptions options{.target = "cortex-m4", .kernels = KernelLibrary::CmsisNn};
  EXPECT_EQ(lower_graph(convolution_then_function().graph, options).graph.nodes.size(), 3);
}

}  // namespace
}  // namespace thimble::testing
