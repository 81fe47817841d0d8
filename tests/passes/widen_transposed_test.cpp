#include <gtest/gtest.h>

#include "compiler/passes/passes.h"
#include "tests/passes/graphs.h"
#include "tests/support/layers.h"

namespace thimble::testing {
namespace {

TEST(WidenTransposed, KeepsTheBytesOfALine) {
  Random random(2);
  const auto widened = [&](const ConvSpec& spec) {
    const Graph graph = conv_layer(random, spec).graph;
    const Graph result = run_passes({{"widen", widen_transposed}}, graph);
    expect_equivalent(graph, result);
    return layers_of(result);
  };
  EXPECT_EQ(widened({.input = {1, 8, 1, 5}, .window = {{256, 128}, {}}, .transposed = true}),
            "conv2d");
  int changed = 0;
  for (int i = 0; i < 80; ++i) {
    ConvSpec spec{{random.integer(1, 2), random.integer(1, 6), 1, 3}, random.integer(1, 5)};
    spec.window.y = {random.integer(1, 9), random.integer(2, 4), random.pick({1, 1, 2})};
    spec.window.y.pad_before = random.integer(0, (spec.window.y.span() - 1) / 2);
    spec.window.y.pad_after = random.integer(-1, (spec.window.y.span() - 1) / 2);
    spec.dtype = random.pick({DType::Int8, DType::Int16});
    spec.transposed = true;
    changed += widened(spec).starts_with("conv2d") ? 1 : 0;
  }
  EXPECT_GT(changed, 40);
}

TEST(WidenTransposed, KeepsTheBytesOfAnImageWhoseWindowsLieSideBySide) {
  Random random(3);
  for (const int64_t size : {2, 3, 4}) {
    const Graph graph = conv_layer(random, {.input = {2, 3, 4, 5},
                                            .output_channels = 6,
                                            .window = {{3, 2, 1, 1, 0}, {size, size}},
                                            .transposed = true})
                            .graph;
    const Graph result = run_passes({{"widen", widen_transposed}}, graph);
    expect_equivalent(graph, result);
    EXPECT_EQ(result[result.nodes[0].output()].type.shape, (Shape{2, 6, 4, 6 * size}));
  }
}

}  // namespace
}  // namespace thimble::testing
