// Plans for branches and loops, and the faults that only they can have.

#include <gmock/gmock.h>

#include "compiler/ir/control.h"
#include "compiler/memory/planner.h"
#include "compiler/ops/compose/control.h"
#include "compiler/ops/concat.h"
#include "compiler/ops/strided_copy.h"

namespace thimble::testing {
namespace {

using compose::Tensors;

// Each layer reads all of its one input at any time.
class BlockSketch {
 public:
  TensorId input(int64_t bytes) { return b.input("x", {DType::Bool, {bytes}}); }
  TensorId layer(TensorId x, int64_t bytes) {
    StridedCopy op;
    op.shape = {bytes};
    op.strides = {0};
    return b.add(op, {x});
  }

  MemoryProblem problem() const {
    MemoryProblem problem{graph_};
    for (int index = 0; const Node& node : graph_.nodes) {
      const auto whole = [&](TensorId id) { return RowOperand{id, 1, graph_[id].type.bytes()}; };
      problem.nodes.push_back(node.as<control::Enter>() ? NodeAccess(View{})
                              : node.as<Concat>()       ? NodeAccess(Join{})
                              : control::is_marker(node)
                                  ? NodeAccess(Control{})
                                  : Access{.node = index,
                                           .inputs = {whole(node.inputs[0])},
                                           .outputs = {whole(node.output())}});
      ++index;
    }
    return problem;
  }

  Plan plan(const Tensors& outputs) {
    for (const TensorId id : outputs) b.output("y", id);
    verify(graph_);
    Plan plan = plan_memory(problem());
    check_plan(problem(), plan);
    return plan;
  }

  Step& step_of(Plan& plan, TensorId output) const {
    return *std::ranges::find(plan.steps, Uses(graph_).producer(output), &Step::node);
  }

  void expect_caught(const Plan& plan) const {
    EXPECT_THAT(
        [&] { check_plan(problem(), plan); },
        ::testing::ThrowsMessage<InternalError>(::testing::HasSubstr("the memory plan is wrong")));
  }

 private:
  Graph graph_;

 public:
  Builder b{graph_};
};

std::vector<Step*> calls_in(Plan& plan) {
  std::vector<Step*> calls;
  for (Step& step : plan.steps) {
    if (step.node) calls.push_back(&step);
  }
  return calls;
}

TEST(Blocks, BranchesShareTheArena) {
  BlockSketch s;
  const TensorId x = s.input(16);
  const Plan plan = s.plan(compose::branch(s.b, s.layer(x, 1), [&](bool side) {
    return Tensors{s.layer(s.layer(x, side ? 4000 : 3000), 8)};
  }));
  EXPECT_LE(plan.arena_bytes, 4000 + 16 + 8);
  EXPECT_EQ(
      std::ranges::count_if(plan.steps, [](const Step& step) { return !step.node && !step.flow; }),
      0)
      << "each side writes the result in place";
}

TEST(Blocks, WhatOneSideJoinsIsStillThereForTheOther) {
  BlockSketch s;
  const TensorId x = s.layer(s.input(16), 8);
  const Plan plan = s.plan(compose::branch(s.b, s.layer(x, 1), [&](bool side) {
    return Tensors{side ? s.b.add(Concat{}, {x, s.layer(x, 8)}) : s.layer(x, 16)};
  }));
  EXPECT_EQ(std::ranges::count(plan.steps, 8, &Step::bytes), 1) << "x is copied into the join";
}

TEST(Blocks, ALoopsStepsExistOnceAndItsValueIsNotCopied) {
  BlockSketch s;
  const Plan plan = s.plan(compose::loop(
      s.b, {.initial = {s.input(400)},
            .step = [&](const Tensors& p) { return Tensors{s.layer(s.layer(p[1], 40), 400)}; },
            .rounds = 500}));
  // The first value's copy, two layers and three jumps.
  EXPECT_EQ(plan.steps.size(), 6);
}

// A checker that went round only once would pass this.
TEST(Blocks, CheckerCatchesALossThatOnlyTheNextRoundMeets) {
  BlockSketch s;
  const TensorId x = s.input(400);
  Plan plan = s.plan(compose::loop(
      s.b, {.step =
                [&](const Tensors& p) {
                  // The flag pins the layers within the loop.
                  return compose::branch(
                      s.b, s.layer(s.b.add(control::Enter{}, {x, p[0]}), 1),
                      [&](bool) { return Tensors{s.layer(s.layer(s.layer(x, 8), 400), 300)}; });
                },
            .rounds = 3}));
  const std::vector<Step*> calls = calls_in(plan);
  calls.end()[-2]->outputs[0] = calls.back()->inputs[0] = plan.inputs[0];
  s.expect_caught(plan);
}

TEST(Blocks, CheckerCatchesALossOnEitherSideOfABranch) {
  BlockSketch s;
  const TensorId x = s.input(400);
  const Tensors y = compose::branch(
      s.b, s.layer(x, 1), [&](bool) { return Tensors{s.layer(s.layer(s.layer(x, 8), 400), 8)}; });
  const Plan sound = s.plan({y[0], s.layer(s.b.add(control::Enter{}, {x, y[0]}), 4)});
  for (const size_t wide : {2, 5}) {
    Plan plan = sound;
    const std::vector<Step*> calls = calls_in(plan);
    calls[wide]->outputs[0] = calls[wide + 1]->inputs[0] = plan.inputs[0];
    s.expect_caught(plan);
  }
}

TEST(Blocks, CheckerMissesNoStepOfNestedBlocks) {
  BlockSketch s;
  const TensorId x = s.input(12);
  const auto inner = [&](const Tensors& p) {
    return compose::branch(s.b, s.layer(p[1], 1),
                           [&](bool side) { return Tensors{side ? s.layer(p[1], 12) : x}; });
  };
  const auto test = [&](const Tensors& p) { return Tensors{s.layer(p[1], 1)}; };
  const auto outer = [&](const Tensors& p) {
    const TensorId y = compose::loop(s.b, {{p[1]}, inner, test, 9})[0];
    return Tensors{p[2], p[1], s.layer(y, 7)};  // the two change places
  };
  const Plan plan =
      s.plan(compose::loop(s.b, {.initial = {x, s.layer(x, 12)}, .step = outer, .rounds = 3}));
  ASSERT_GT(plan.steps.size(), 20);
  for (size_t dropped = 0; dropped < plan.steps.size(); ++dropped) {
    SCOPED_TRACE(dropped);
    Plan broken = plan;
    broken.steps.erase(broken.steps.begin() + static_cast<ptrdiff_t>(dropped));
    s.expect_caught(broken);
  }
}

}  // namespace
}  // namespace thimble::testing
