#include <gmock/gmock.h>

#include "compiler/driver/compile.h"
#include "compiler/ops/gather.h"
#include "compiler/ops/scatter.h"
#include "compiler/ops/support/builder.h"
#include "tests/support/folder.h"
#include "tests/support/random.h"

namespace thimble::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Three layers over data with five rows, each with an index input of its own.
Graph indexing_graph() {
  Graph graph;
  Builder b(graph);
  Random random(1);
  const TensorId data = b.input("data", random.activation_type({5, 6}));
  Gather rows;
  rows.wrap_negative = false;
  b.output("rows", b.add(rows, {data, b.input("i", {DType::Int32, {2}})}));
  Gather elements;
  elements.elementwise = true;
  b.output("elements", b.add(elements, {data, b.input("j", {DType::Int32, {1, 2}})}));
  const TensorId updates = b.constant(random.array(b.type(data).with_shape({2, 6})));
  b.output("updated", b.add(Scatter{}, {data, b.input("k", {DType::Int32, {2}}), updates}));
  return graph;
}

// The simulator tells a returned error from a fault or a stray write.
TEST(Indices, OutOfRangeMakesTheModelReturnAnError) {
  const Graph graph = indexing_graph();
  CompileOptions options;
  options.target = "cortex-m4";
  const Program program = lower_graph(graph, options);
  const auto run_with = [&](size_t input, int64_t index) {
    Sample sample;
    for (const Buffer& buffer : graph.buffers(graph.inputs)) sample.emplace_back(buffer.type);
    sample[input].mutable_values<int32_t>().back() = static_cast<int32_t>(index);
    run_program(program, {sample});
  };
  EXPECT_NO_THROW(run_with(3, -5));
  const std::pair<size_t, int64_t> mistakes[] = {
      {1, 5}, {1, -1}, {2, INT32_MIN}, {3, -6}, {3, INT32_MAX}};
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { run_with(mistake.first, mistake.second); },
                ThrowsMessage<UserError>(HasSubstr("out of range")));
  }
}

}  // namespace
}  // namespace thimble::testing
