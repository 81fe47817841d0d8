#include <gtest/gtest.h>

#include "compiler/driver/compile.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/passes/passes.h"
#include "tests/passes/graphs.h"

namespace thimble::testing {
namespace {

class ChannelCopies : public ::testing::Test {
 protected:
  TensorId shuffled(TensorId a, TensorId b) {
    const TensorId pairs = n_.reshape(compose::concat(n_, {a, b}, 1), {1, 2, 8, 4, 5});
    return n_.reshape(n_.transpose(pairs, {0, 2, 1, 3, 4}), {1, 16, 4, 5});
  }
  TensorId half(TensorId x, int64_t which) { return compose::slice(n_, x, 1, 8 * which, 8); }

  // What is left of the quantized graph, whose bytes must stay the same.
  std::string layers(TensorId output) {
    n_.out(n_.transpose(output, {0, 2, 3, 1}));
    CompileOptions options{.calibration = data_from_samples({{n_.random.floats({1, 4, 5, 3})}})};
    options.target = "host";
    options.quantize.min_sqnr = 0;
    const Graph quantized = compile(graph_, options).quantized.graph;
    const Graph result =
        run_passes({{"fold", fold_channel_orders}, {"splice", splice_channels}}, quantized);
    expect_equivalent(quantized, result);
    return layers_of(result);
  }

  Graph graph_;
  Net n_{graph_};
  TensorId first_ = n_.conv(n_.transpose(n_.in({1, 4, 5, 3}), {0, 3, 1, 2}), 8);
  TensorId mixed_ = shuffled(first_, n_.conv(first_, 8));
};

TEST_F(ChannelCopies, AShuffleGoesThroughADepthwiseLayerIntoTheNext) {
  const TensorId apart = n_.conv(mixed_, 16, {3, 1, 1, 1, 1}, 16);
  EXPECT_EQ(layers(n_.conv(n_.max_pool(apart, {2, 2}), 4)),
            "conv2d conv2d concat conv2d pool2d conv2d");
}

TEST_F(ChannelCopies, AShuffleThatReachesAnOutputIsSpliced) {
  EXPECT_EQ(layers(n_.conv(mixed_, 16, {3, 1, 1, 1, 1}, 16)), "conv2d conv2d splice conv2d");
}

TEST_F(ChannelCopies, ASplitOfAShuffleReadsTheParts) {
  EXPECT_EQ(layers(n_.conv(shuffled(half(mixed_, 0), n_.conv(half(mixed_, 1), 8)), 4)),
            "conv2d conv2d splice conv2d splice concat conv2d");
}

TEST_F(ChannelCopies, AConcatenationThatIsAlsoReadWholeStays) {
  const TensorId joined = compose::concat(n_, {first_, n_.conv(first_, 8)}, 1);
  const TensorId middle = n_.conv(compose::slice(n_, joined, 1, 4, 8), 4);
  EXPECT_EQ(layers(n_.binary(Binary::Kind::Add, middle, n_.conv(joined, 4))),
            "conv2d conv2d concat strided_copy conv2d conv2d binary");
}

}  // namespace
}  // namespace thimble::testing
