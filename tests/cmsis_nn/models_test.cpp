#include <gmock/gmock.h>

#include "compiler/driver/compile.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/support/evaluate.h"
#include "tests/cmsis_nn/library.h"
#include "tests/support/folder.h"
#include "tests/support/random.h"

namespace thimble::testing {
namespace {

// Its scores are so even that Thimble's own kernels would get a finer scale for the softmax.
TEST(CmsisNnModels, AttentionReachesTheLibraryWhole) {
  Random random(1);
  Graph graph;
  Builder b(graph);
  const Shape shape{2, 40, 4};
  const TensorId x = b.input("x", {DType::Float32, shape});
  const TensorId scores = compose::matmul(b, x, b.constant(random.floats({2, 4, 40})));
  b.output("y", compose::matmul(b, compose::softmax(b, scores, 2, {}), x));
  const std::vector<Sample> samples{{random.floats(shape)}, {random.floats(shape)}};
  const Program program = compile(graph, {.target = "cortex-m55",
                                          .calibration = data_from_samples(samples),
                                          .kernels = KernelLibrary::CmsisNn})
                              .program;

  std::vector<std::string> kernels;
  for (const auto& choice : program.choices) {
    if (choice) kernels.push_back(choice->name);
  }
  EXPECT_THAT(kernels, ::testing::ElementsAre("cmsis-nn.batch_matmul", "cmsis-nn.softmax",
                                              "cmsis-nn.batch_matmul"));
  const Sample input{program.graph.buffers(program.graph.inputs)[0].from_source(samples[0][0])};
  EXPECT_TRUE(run_program(program, {input}, with_cmsis_nn_double())[0] ==
              Interpreter(program.graph).run(input));
}

}  // namespace
}  // namespace thimble::testing
