#include "compiler/lower/fit.h"

#include <gtest/gtest.h>

#include "compiler/driver/compile.h"
#include "compiler/lower/access.h"
#include "compiler/memory/planner.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/support/builder.h"
#include "tests/support/layers.h"

namespace thimble::testing {
namespace {

// A large input, which sets the arena, and then deep windows on a small image.
Graph funnel() {
  Random random(1);
  Graph graph;
  Builder b(graph);
  const Shape input = {1, 64, 64, 8};
  TensorId x = b.input("x", {DType::Float32, input});
  Conv2d conv;
  for (const auto& [weights, stride] :
       {std::pair(Shape{96, 3, 3, 8}, 8), {Shape{8, 3, 3, 96}, 1}}) {
    conv.window.y = conv.window.x = {3, stride, 1, 1, 1};
    x = b.add(conv,
              {x, b.constant(random.floats(weights)), b.constant(random.floats({weights[0]}))});
  }
  b.output("y", x);
  CompileOptions options{.target = "host",
                         .calibration = data_from_samples({{random.floats(input)}})};
  options.quantize.min_sqnr = 0;
  return compile(graph, options).program.graph;
}

// With each kernel chosen before the plan.
Fit chosen_apart(const Graph& graph, const Target& target, const MemoryOptions& memory) {
  const auto choices = select_kernels(graph, target);
  return {choices, plan_memory({graph, describe_accesses(graph, choices), memory})};
}

TEST(Fit, IdleBytesBuySpeed) {
  const Graph graph = funnel();
  const Target target = find_target("cortex-m4");
  const Fit apart = chosen_apart(graph, target, {});
  const Fit within = fit_kernels(graph, target, {}, {.arena_limit = apart.plan.arena_bytes});
  EXPECT_LT(kernel_time(within.choices), 0.99 * kernel_time(apart.choices));
  EXPECT_LE(within.plan.arena_bytes, apart.plan.arena_bytes);
  const Fit free = fit_kernels(graph, target, {}, {});
  EXPECT_LE(kernel_time(free.choices), kernel_time(within.choices));
  EXPECT_LE(free.plan.arena_bytes, apart.plan.arena_bytes + 4096);
}

TEST(Fit, ScratchGivesWayToALimit) {
  const Graph graph = funnel();
  const Target target = find_target("cortex-m55");
  const int64_t apart = chosen_apart(graph, target, {.smallest_arena = true}).plan.arena_bytes;
  const int64_t least = fit_kernels(graph, target, {}, {.smallest_arena = true}).plan.arena_bytes;
  EXPECT_LT(least, apart);
  EXPECT_EQ(fit_kernels(graph, target, {}, {.arena_limit = least}).plan.arena_bytes, least);
  EXPECT_THROW(fit_kernels(graph, target, {}, {.arena_limit = least - 1}), UserError);
}

TEST(Fit, SpareScratchDoesNotLengthenSteps) {
  Random random(1);
  const Shape image{1, 16, 16, 16};
  const Graph graph =
      conv_layer(random, {image, 16, same_window(image, 3, 1), 16, {.min = 0}}).graph;
  const Target target = find_target("cortex-m4");
  ASSERT_EQ(fit_kernels(graph, target, {}, {}).choices[0]->kernel.rows, RowMode::Whole);
  EXPECT_LE(fit_kernels(graph, target, {}, {.step_cycles = 20'000}).plan.longest_step_cycles,
            20'000);
}

}  // namespace
}  // namespace thimble::testing
