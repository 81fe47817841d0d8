#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "simulator/simulator.h"
#include "tests/graphs/generator.h"

namespace thimble::testing {

struct TrialResults {
  std::map<size_t, std::string> failures;  // by recipe
  // To show that the trials mean something.
  std::set<std::string> kernels;
  std::vector<double> sqnr_db;  // of each real output
  int64_t codes = 0;
  int64_t saturated_codes = 0;
  int streamed = 0;
  int fused_tables = 0;

  void add_statistics(const TrialResults& more);
};

// Compiles each recipe's model with options of its own, and compares: the simplified graph with the
// given one in float, the final graph with the quantizer's, and each target with the final graph.
// All the models share one firmware for a target, each in its own part of the arena.
// "cortex-m33/cortex-m7" gives each of the two half of the recipes. Most get a random chip.
TrialResults run_trials(const std::vector<Recipe>& recipes, const std::vector<std::string>& targets,
                        const SimulatorOptions& simulator = {});

// Leaves out steps for as long as the recipe still fails.
Recipe shrink(Recipe recipe, const std::function<bool(const Recipe&)>& fails);

}  // namespace thimble::testing
