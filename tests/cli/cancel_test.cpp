#include <gtest/gtest.h>

#include <filesystem>

#include "compiler/data/files.h"
#include "compiler/driver/compile.h"
#include "compiler/ops/binary.h"
#include "compiler/ops/support/builder.h"

namespace thimble::testing {
namespace {

// A quantized model has no calibration, whose progress would give the front end its chance.
TEST(Cancelling, TakesEffectBeforeTheNextStage) {
  Graph graph;
  Builder b(graph);
  const TensorId x = b.input("x", {DType::Int8, {1, 8}, Quantization::per_tensor(0.5F)});
  b.output("y", b.add(Binary{}, {x, x}, b.type(x)));

  struct Cancelled {};
  for (const int finished : {0, 3}) {
    const TemporaryFolder folder;
    const std::filesystem::path dumps = folder / "dumps";
    std::filesystem::create_directory(dumps);
    const auto stages = [&] {
      return std::distance(std::filesystem::directory_iterator(dumps), {});
    };
    CompileOptions options{.target = "host"};
    options.dump = dumps;
    options.observer.progress = [&](std::string_view, int64_t, int64_t) {
      if (stages() >= finished) throw Cancelled{};
    };
    EXPECT_THROW(compile(graph, options), Cancelled);
    EXPECT_EQ(stages(), finished);
  }
}

}  // namespace
}  // namespace thimble::testing
