#include <gmock/gmock.h>

#include "tests/memory/sketch.h"

namespace thimble::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr RowWindow kThreeRows{3, 1, 1};

TEST(Planner, AnElementwiseLayerWorksInPlace) {
  Sketch sketch;
  sketch.output(sketch.add(sketch.input(10, 100), sketch.input(10, 100)));
  EXPECT_EQ(sketch.plan().arena_bytes, 2000);
}

TEST(Planner, AConvolutionNeedsOnlyTheRowsThatItStillReads) {
  Sketch sketch;
  sketch.output(sketch.window(sketch.input(10, 100), kThreeRows, 100));
  EXPECT_EQ(sketch.plan().arena_bytes, 1200);
}

TEST(Planner, ALongChainOfOverlapsDoesNotCreepUpwards) {
  Sketch sketch;
  TensorId x = sketch.input(20, 100);
  for (int layer = 0; layer < 30; ++layer) x = sketch.window(x, kThreeRows, 100);
  sketch.output(x);
  EXPECT_LE(sketch.plan().arena_bytes, 4000);
}

TEST(Planner, JoinsAndViewsCostNoCopy) {
  Sketch sketch;
  const TensorId x = sketch.input(4, 8);
  const TensorId both = sketch.join({sketch.dense({x}, 4, 100), sketch.dense({x}, 4, 100)});
  sketch.output(sketch.view(both, 200, 4, 100));
  const Plan plan = sketch.plan();
  EXPECT_EQ(plan.steps.size(), 2);
  EXPECT_EQ(plan.arena_bytes, 832);
}

TEST(Planner, ThePartsOfAChannelConcatenationNeverExistWhole) {
  Sketch sketch;
  const TensorId x = sketch.input(32, 16);
  sketch.output(sketch.interleave(sketch.window(x, {}, 100), sketch.window(x, kThreeRows, 100)));
  // The result, and four rows of each part and of the input.
  EXPECT_LE(sketch.plan().arena_bytes, 32 * 200 + 4 * 216);
}

TEST(Planner, FinishesOneBranchBeforeItBeginsTheNext) {
  Sketch sketch;
  const TensorId x = sketch.input(1, 4);
  std::vector<TensorId> branches;
  for (int i = 0; i < 6; ++i) branches.push_back(sketch.dense({x}, 1, 1000));
  for (TensorId& branch : branches) branch = sketch.dense({branch}, 1, 4);
  sketch.output(sketch.dense(branches, 1, 4));
  EXPECT_EQ(sketch.plan().arena_bytes, 1024);
}

// A residual block that is 16 times as wide inside, and then a global pool.
Sketch inverted_residual() {
  Sketch sketch;
  const TensorId x = sketch.window(sketch.input(32, 32), {}, 64);
  const TensorId wide = sketch.window(sketch.window(x, {}, 1024), kThreeRows, 1024);
  sketch.output(sketch.reduce(sketch.add(x, sketch.window(wide, {}, 64)), 8));
  return sketch;
}

TEST(Planner, StreamsAResidualBlockAndComputesNoRowTwice) {
  const Sketch sketch = inverted_residual();
  EXPECT_GT(sketch.plan().arena_bytes, 32 * 1024);
  const Plan plan = sketch.plan({.arena_limit = 6 * 1024});
  EXPECT_LE(plan.arena_bytes, 6 * 1024);
  std::vector<int64_t> done(6);
  for (const Step& step : plan.steps) {
    if (!step.node) continue;
    EXPECT_EQ(std::exchange(done[*step.node], step.rows.end), step.rows.begin);
  }
  EXPECT_THAT(done, ::testing::Each(32));
}

TEST(Planner, MoreRoomBuysAFasterPlan) {
  const Sketch sketch = inverted_residual();
  EXPECT_LT(sketch.plan({.arena_limit = 24'000}).extra_cycles,
            sketch.plan({.arena_limit = 6'000}).extra_cycles / 2);
  EXPECT_EQ(sketch.plan({.arena_limit = 100'000}).extra_cycles, 0);
}

// Six windows of three rows, and a global pool.
Sketch deep_chain(int64_t scratch_bytes = 0) {
  Sketch sketch;
  TensorId x = sketch.input(32, 4);
  for (int layer = 0; layer < 6; ++layer) x = sketch.window(x, kThreeRows, 100, scratch_bytes);
  sketch.output(sketch.reduce(x, 4));
  return sketch;
}

TEST(Planner, InLockstepALineBufferHoldsAChunkAndTheRowsAroundIt) {
  const Plan plan = deep_chain().plan({.arena_limit = 3000});
  ASSERT_EQ(plan.stages.size(), 1);
  const int64_t chunk = plan.stages[0].chunk;
  EXPECT_GT(chunk, 1);
  for (const Allocation& each : plan.allocations) EXPECT_LE(each.bytes, (chunk + 2) * 100);
}

TEST(Planner, ParkedRowsLetLineBuffersShareTheirBytes) {
  Sketch sketch;
  TensorId x = sketch.input(32, 4);
  for (int layer = 0; layer < 8; ++layer) x = sketch.window(x, {2, 1, 0}, 100);
  sketch.output(sketch.reduce(x, 4));
  // Seven buffers of two rows would take 1,400 bytes. Parked, each keeps one, and two are whole.
  EXPECT_LE(sketch.plan({.smallest_arena = true}).arena_bytes, 7 * 100 + 2 * 200 + 200);
}

TEST(Planner, OtherScratchKeepsTheStagesOrEveryPlace) {
  const Plan model = deep_chain().plan({.smallest_arena = true});
  const Sketch roomier = deep_chain(64);
  const Plan alike = plan_alike(roomier.problem(), model).value();
  check_plan(roomier.problem(), alike);
  EXPECT_EQ(alike.stages, model.stages);

  const Plan around = plan_around(roomier.problem(), model);
  check_plan(roomier.problem(), around);
  EXPECT_LE(around.arena_bytes, round_up(model.arena_bytes, kScratchAlignment) + 64);
  for (size_t step = 0; step < model.steps.size(); ++step)
    EXPECT_EQ(around.steps.at(step).outputs, model.steps[step].outputs);
}

TEST(Planner, ARefusalNamesTheLayerAndALimitThatWorks) {
  Sketch sketch;
  const TensorId wide = sketch.window(sketch.window(sketch.input(8, 8), {}, 16), {}, 500);
  sketch.output(sketch.dense({wide}, 1, 400));
  try {
    sketch.plan({.arena_limit = 1000});
    FAIL();
  } catch (const UserError& error) {
    EXPECT_THAT(error.what(), HasSubstr("is 4400 bytes, set by layer 'layer2'"));
  }
  EXPECT_EQ(sketch.plan({.arena_limit = 4400}).arena_bytes, 4400);
}

TEST(Planner, ARefusalDoesNotAdviseWhatWasAlreadyGiven) {
  Sketch sketch;
  sketch.output(sketch.dense({sketch.dense({sketch.input(1, 8)}, 1, 400)}, 1, 8));
  const auto refusal = [&](bool external_io) {
    return [=] { sketch.plan({.arena_limit = 100, .external_io = external_io}); };
  };
  EXPECT_THAT(refusal(false), ThrowsMessage<UserError>(HasSubstr("--external-io")));
  EXPECT_THAT(refusal(true), ThrowsMessage<UserError>(::testing::EndsWith("--ram 400 or more")));
}

TEST(Planner, TheHottestBuffersGoToTheFastRegion) {
  Sketch sketch;
  sketch.output(sketch.window(sketch.input(10, 100), kThreeRows, 100, 256));
  const Plan plan = sketch.plan({.fast_bytes = 300});
  EXPECT_EQ(plan.steps[0].scratch.region, Region::Fast);
  EXPECT_EQ(plan.fast_bytes, 256);
  EXPECT_EQ(plan.arena_bytes, 1200);
}

TEST(Planner, ExternalBuffersAndSeparateStateLeaveTheArena) {
  Sketch sketch;
  const TensorId state = sketch.state(10, 100);
  const TensorId sum = sketch.add(sketch.input(10, 100), state);
  sketch.update(state, sum);
  sketch.output(sum);
  const Plan plan = sketch.plan({.separate_state = true, .external_io = true});
  EXPECT_EQ(plan.arena_bytes, 1);
  EXPECT_EQ(plan.state_bytes, 1000 + kStateMarkBytes);
}

TEST(Planner, EveryPlanOfARandomGraphPassesTheChecker) {
  int streamed = 0;
  for (uint32_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Sketch sketch = random_sketch(random, static_cast<int>(random.integer(1, 14)));
    MemoryOptions options{.fast_bytes = random.pick({0, 0, 0, 200}),
                          .separate_state = random.chance(0.2F),
                          .external_io = random.chance(0.2F)};
    const Plan whole = sketch.plan(options);
    EXPECT_GE(whole.arena_bytes, whole.lower_bound_bytes);
    EXPECT_LE(whole.fast_bytes, options.fast_bytes);

    options.smallest_arena = true;
    const int64_t least = sketch.plan(options).arena_bytes;
    ASSERT_LE(least, whole.arena_bytes);
    streamed += least < whole.arena_bytes;

    options.smallest_arena = false;
    options.arena_limit = random.integer(least, whole.arena_bytes);
    EXPECT_LE(sketch.plan(options).arena_bytes, *options.arena_limit);
  }
  EXPECT_GT(streamed, 40);
}

}  // namespace
}  // namespace thimble::testing
