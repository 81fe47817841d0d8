#include <gtest/gtest.h>

#include "compiler/ops/cumulative_sum.h"
#include "tests/selection/cases.h"
#include "tests/support/kernel_harness.h"

namespace thimble::testing {
namespace {

std::vector<TestLayer> selection_layers(uint32_t seed, int share) {
  Random random(seed);
  std::vector<TestLayer> all;
  for (const auto& layers :
       {rank_layers(random, 3 * share), suppress_layers(random, 2 * share),
        pool_index_layers(random, share), forest_layers(random, share),
        cumulative_sum_layers(random, share), angle_layers(random, share), signal_layers(random)}) {
    all.insert(all.end(), layers.begin(), layers.end());
  }
  return all;
}

TEST(SelectionKernels, PortableOnHost) { check_kernels("host", selection_layers(1, 20)); }

TEST(SelectionKernels, CortexM0Plus) { check_kernels("cortex-m0plus", selection_layers(2, 5)); }

TEST(SelectionKernels, CortexM4) {
  check_kernels("cortex-m4", selection_layers(3, 5), {.simulator = {.flags = {"-Os"}}});
}

TEST(SelectionKernels, CortexM55WithClang) {
  check_kernels("cortex-m55", selection_layers(4, 5), {.simulator = {.compiler = "clang"}});
}

TEST(SelectionKernels, RunningSumsOfEveryInstructionSet) {
  Random random(5);
  std::vector<TestLayer> layers = cumulative_sum_layers(random, 30);
  // Several chunks along a line, and across.
  for (int i = 0; i < 16; ++i) {
    CumulativeSum op;
    op.axis = 1;
    op.exclusive = (i & 1) != 0;
    op.reverse = (i & 2) != 0;
    const Shape shape = (i & 4) != 0 ? Shape{2, 301} : Shape{2, 7, 141};
    layers.push_back(make_layer(
        make_op(op), {{random.activations(shape, (i & 8) != 0 ? DType::Int16 : DType::Int8)}}));
  }
  for (const char* target : {"cortex-m0plus", "cortex-m55"}) check_kernels(target, layers);
}

}  // namespace
}  // namespace thimble::testing
