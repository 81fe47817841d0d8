#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tests/graphs/trial.h"

namespace thimble::testing {
namespace {

uint32_t setting(const char* name, uint32_t usual) {
  const char* text = std::getenv(name);
  return text ? static_cast<uint32_t>(std::stoul(text)) : usual;
}

TrialResults expect_agreement(uint32_t first_seed, uint32_t count,
                              const std::vector<std::string>& targets,
                              const SimulatorOptions& simulator, float blocks = Recipe().blocks) {
  std::vector<Recipe> recipes;
  for (uint32_t i = 0; i < count; ++i)
    recipes.emplace_back(Recipe::from_seed(first_seed + i)).blocks = blocks;
  TrialResults results = run_trials(recipes, targets, simulator);
  uint32_t to_shrink = setting("THIMBLE_SHRINK", 1);
  for (const auto& [index, failure] : results.failures) {
    ADD_FAILURE() << "seed " << recipes[index].seed << ": " << failure;
    if (to_shrink == 0) continue;
    --to_shrink;
    const Recipe least = shrink(recipes[index], [&](const Recipe& recipe) {
      return !run_trials({recipe}, targets, simulator).failures.empty();
    });
    fmt::print("It shrinks to:\n{}", to_string(build_model(least).graph));
  }
  return results;
}

// THIMBLE_SEED and THIMBLE_GRAPHS make it a long run, as they do the other targets';
// docs/testing.md has the command.
TEST(RandomGraphs, EveryCoreGivesTheReferenceBytes) {
  constexpr uint32_t kGraphsInAFirmware = 125;
  const uint32_t first = setting("THIMBLE_SEED", 0);
  const uint32_t end = first + setting("THIMBLE_GRAPHS", kGraphsInAFirmware);
  TrialResults all;
  for (uint32_t seed = first; seed < end; seed += kGraphsInAFirmware) {
    const uint32_t count = std::min(kGraphsInAFirmware, end - seed);
    const TrialResults batch = expect_agreement(
        seed, count, {"cortex-m0plus", "cortex-m4", "cortex-m33/cortex-m7", "cortex-m55"},
        {.flags = {"-O1"}, .check_bounds = true});
    fmt::print("seeds {} to {}: {} failed\n", seed, seed + count - 1, batch.failures.size());
    std::fflush(stdout);
    all.add_statistics(batch);
  }
  if (end - first < kGraphsInAFirmware) return;

  std::ranges::sort(all.sqnr_db);
  const double median = all.sqnr_db.at(all.sqnr_db.size() / 2);
  const double saturated =
      static_cast<double>(all.saturated_codes) / static_cast<double>(all.codes);
  fmt::print(
      "{} plans streamed; {} tables fused; median {:.1f} dB; {:.1f}% saturated; {} kernels: {}\n",
      all.streamed, all.fused_tables, median, 100 * saturated, all.kernels.size(),
      fmt::join(all.kernels, " "));
  EXPECT_GT(all.fused_tables, 0);
  EXPECT_GT(median, 30);
  EXPECT_LT(saturated, 0.1);
  EXPECT_GT(all.streamed, 20 * (end - first) / kGraphsInAFirmware);
}

TEST(RandomGraphs, TheUsersFlagsAndInterruptsChangeNothing) {
  const std::vector<std::vector<std::string>> flag_sets{
      {"-O0"}, {"-Os", "-fno-omit-frame-pointer"}, {"-O2", "-mfloat-abi=softfp"}, {"-O3", "-flto"}};
  const uint32_t count = setting("THIMBLE_GRAPHS", 8);
  uint32_t seed = 2'000'000 + setting("THIMBLE_SEED", 0);
  for (const char* compiler : {"gcc", "clang"}) {
    for (const std::vector<std::string>& flags : flag_sets) {
      SCOPED_TRACE(fmt::format("{} {}", compiler, fmt::join(flags, " ")));
      expect_agreement(std::exchange(seed, seed + count), count,
                       {"cortex-m0plus", "cortex-m4", "cortex-m55"},
                       {.compiler = compiler, .flags = flags, .interrupts = true});
    }
  }
}

TEST(RandomGraphs, BranchesAndLoopsGiveTheReferenceBytes) {
  expect_agreement(4'000'000 + setting("THIMBLE_SEED", 0), setting("THIMBLE_GRAPHS", 20),
                   {"cortex-m0plus", "cortex-m55"}, {.flags = {"-O1"}, .check_bounds = true}, 0.5F);
}

TEST(RandomGraphs, TheOtherTargetsAgreeToo) {
  expect_agreement(
      3'000'000 + setting("THIMBLE_SEED", 0), setting("THIMBLE_GRAPHS", 8),
      {"cortex-m0", "cortex-m3", "cortex-m23", "cortex-m35p", "cortex-m52", "cortex-m85",
       "cortex-m33+nodsp", "cortex-m55+nomve", "cortex-m55+nofp", "cortex-m4+nofp"},
      {});
}

// Here a tanh is merged into the float layer, and one of its results lies next to a tie between two
// codes. The last bits of Helium's tanh put it on the other side.
TEST(RandomGraphs, AFunctionMergedIntoTheFloatLayerIsNoFalseAlarm) {
  expect_agreement(101'558, 1, {"cortex-m55"}, {.flags = {"-O1"}});
}

TEST(RandomGraphs, SanitizersFindNothingOnTheHost) {
  expect_agreement(1'000'000, 40, {"host"},
                   {.flags = {"-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"}});
}

TEST(RandomGraphs, AFailureShrinksToTheStepAtFault) {
  const Recipe recipe{1, {11, 12, 13, 14}};
  EXPECT_EQ(
      shrink(recipe, [](const Recipe& r) { return std::ranges::count(r.steps, 13) > 0; }).steps,
      std::vector<uint32_t>{13});
}

}  // namespace
}  // namespace thimble::testing
