#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "compiler/data/files.h"
#include "compiler/data/npy.h"
#include "compiler/driver/compile.h"
#include "compiler/ops/support/evaluate.h"
#include "tests/support/random.h"

namespace thimble::testing {
namespace {

class MlperfTiny : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const char* root = std::getenv("THIMBLE_MLPERF_TINY");
    if (root == nullptr) GTEST_SKIP() << "THIMBLE_MLPERF_TINY is not set";
    folder_ = std::filesystem::path(root) / GetParam();
  }

  // The recorded outputs are TFLite Micro's.
  void expect_recorded_outputs(const Graph& graph) const {
    const Array inputs = read_arrays(folder_ / "inputs.npz").at(0).array;
    const TensorType type = graph[graph.inputs.at(0).tensor].type;
    Interpreter interpreter(graph);
    std::vector<int64_t> outputs;
    for (int64_t at = 0; at < inputs.size(); at += type.elements()) {
      const Array input(type, inputs.bytes().subspan(at, type.elements()));
      const std::vector<int64_t> codes = interpreter.run({input}).at(0).integers();
      outputs.insert(outputs.end(), codes.begin(), codes.end());
    }
    EXPECT_EQ(outputs, read_arrays(folder_ / "expected.npz").at(0).array.integers());
  }

  std::filesystem::path folder_;
};

TEST_P(MlperfTiny, GivesTheRecordedOutputs) {
  const Graph graph = import_supported(folder_ / "model.tflite", {});
  expect_recorded_outputs(graph);
  expect_recorded_outputs(compile(graph, {}).program.graph);
}

TEST_P(MlperfTiny, FitsItsRamLimitOnEveryInstructionSet) {
  const std::map<std::string, int64_t> kib{
      {"ad", 3}, {"ic", 22}, {"kws", 8}, {"sww", 7}, {"vww", 32}};
  const int64_t limit = kib.at(GetParam()) * 1024;
  for (const char* target : {"cortex-m0plus", "cortex-m4", "cortex-m55"}) {
    const CompileOptions options{.target = target, .memory = {.arena_limit = limit}};
    EXPECT_LE(compile(folder_ / "model.tflite", options).program.plan.arena_bytes, limit) << target;
  }
}

// The weights come first in these files, and the tables that describe them last.
TEST_P(MlperfTiny, DamageIsTheUsersError) {
  const std::string whole = read_file(folder_ / "model.tflite");
  const TemporaryFolder scratch;
  Random random(1);
  int refused = 0;
  for (int trial = 0; trial < 40; ++trial) {
    std::string bytes = whole;
    const int64_t at = std::ssize(bytes) - 4 * random.integer(1, 1500);
    const auto word = random.pick<int32_t>({0, 1, -1, 3, 1000, INT32_MAX, INT32_MIN});
    std::memcpy(&bytes[at], &word, sizeof word);
    if (trial % 10 == 0) bytes.resize(at);
    write_file(scratch / "model.tflite", bytes);
    try {
      verify(import_supported(scratch / "model.tflite", {}));
    } catch (const UserError&) {
      ++refused;
    }
  }
  EXPECT_GE(refused, 4);
}

INSTANTIATE_TEST_SUITE_P(Import, MlperfTiny, ::testing::Values("ad", "ic", "kws", "sww", "vww"),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace
}  // namespace thimble::testing
