// The checker must catch each way in which a plan can be wrong.

#include <gmock/gmock.h>

#include "tests/memory/sketch.h"

namespace thimble::testing {
namespace {

void expect_caught(const Sketch& sketch, const Plan& plan, const std::string& fault,
                   const MemoryOptions& options = {}) {
  EXPECT_THAT([&] { check_plan(sketch.problem(options), plan); },
              ::testing::ThrowsMessage<InternalError>(::testing::HasSubstr(fault)));
}

Sketch one_convolution(int64_t scratch_bytes = 0) {
  Sketch sketch;
  sketch.output(sketch.window(sketch.input(10, 96), {3, 1, 1}, 96, scratch_bytes));
  return sketch;
}

TEST(Checker, CatchesAnOutputThatOvertakesItsInputByOneWord) {
  const Sketch sketch = one_convolution();
  Plan plan = sketch.plan();
  plan.outputs[0].offset = plan.steps[0].outputs[0].offset += 4;
  expect_caught(sketch, plan, "are not there");
}

TEST(Checker, CatchesAnArenaThatIsOneByteShort) {
  const Sketch sketch = one_convolution();
  Plan plan = sketch.plan();
  --plan.arena_bytes;
  expect_caught(sketch, plan, "out of bounds");
}

TEST(Checker, CatchesMisplacedScratch) {
  const Sketch sketch = one_convolution(32);
  Plan plan = sketch.plan();
  plan.steps[0].scratch = plan.steps[0].outputs[0];
  expect_caught(sketch, plan, "overlaps the scratch");
  plan.steps[0].scratch.offset += 4;
  expect_caught(sketch, plan, "misaligned");
}

TEST(Checker, CatchesAWriteToTheCallersInput) {
  const Sketch sketch = one_convolution();
  Plan plan = sketch.plan({.external_io = true});
  plan.steps[0].outputs[0] = plan.inputs[0];
  expect_caught(sketch, plan, "read-only", {.external_io = true});
}

TEST(Checker, CatchesAStateThatIsNotUpdated) {
  Sketch sketch;
  const TensorId state = sketch.state(2, 8);
  const TensorId next = sketch.dense({sketch.input(2, 8), state}, 2, 8);
  sketch.update(state, next);
  sketch.output(next);
  Plan plan = sketch.plan();
  plan.steps.pop_back();
  expect_caught(sketch, plan, "are not there");
}

TEST(Checker, MissesNoStepOfAStreamedPlan) {
  Sketch sketch;
  const TensorId wide = sketch.window(sketch.input(12, 4), {}, 200);
  sketch.output(sketch.reduce(sketch.window(wide, {3, 1, 1}, 200), 4));
  const Plan plan = sketch.plan({.smallest_arena = true});
  ASSERT_GT(plan.steps.size(), 30);
  for (size_t dropped = 0; dropped < plan.steps.size(); ++dropped) {
    Plan broken = plan;
    broken.steps.erase(broken.steps.begin() + static_cast<ptrdiff_t>(dropped));
    expect_caught(sketch, broken, "the memory plan is wrong");
  }
}

}  // namespace
}  // namespace thimble::testing
