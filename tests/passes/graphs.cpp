#include "tests/passes/graphs.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "compiler/ops/compose/compose.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/pool2d.h"
#include "compiler/ops/reshape.h"
#include "compiler/ops/support/evaluate.h"

namespace thimble::testing {

Net::Net(Graph& graph, uint32_t seed) : Builder(graph), random(seed) {
  graph.channels_first = true;
}

TensorId Net::in(Shape shape, DType dtype) { return input("x", {dtype, std::move(shape)}); }

TensorId Net::conv(TensorId x, int64_t channels, const WindowAxis& axis, int64_t groups) {
  const int rank = type(x).rank();
  Conv2d op;
  op.window = {axis, rank == 4 ? axis : WindowAxis{}};
  op.groups = groups;
  const TensorId filters = weights({channels, axis.size, op.window.x.size, shape(x)[1] / groups});
  return compose::from_nhwc(
      *this, add(op, {compose::to_nhwc(*this, x), filters, weights({channels})}), rank);
}

TensorId Net::max_pool(TensorId x, const WindowAxis& axis) {
  const int rank = type(x).rank();
  Pool2d op;
  op.window = {axis, rank == 4 ? axis : WindowAxis{}};
  return compose::from_nhwc(*this, add(op, {compose::to_nhwc(*this, x)}), rank);
}

TensorId Net::batch_norm(TensorId x) {
  const Array scale = random.floats({shape(x)[1]});
  return compose::channel_affine(*this, x, 1, scale, random.floats(scale.shape()));
}

TensorId Net::linear(TensorId x, int64_t outputs) {
  const TensorId matrix = weights({outputs, shape(x).back()});
  return compose::linear(*this, x, matrix, weights({outputs}));
}

TensorId Net::binary(Binary::Kind kind, TensorId a, TensorId b) {
  Binary op;
  op.kind = kind;
  return add(op, {a, b});
}

TensorId Net::apply(Function function, TensorId x, float a, float b) {
  return add(Pointwise::of(function, a, b), {x});
}

TensorId Net::relu(TensorId x) {
  return apply(Function::Clamp, x, 0, std::numeric_limits<float>::infinity());
}

Graph run_passes(const std::vector<Pass>& passes, Graph graph) {
  for (const Pass& pass : passes) {
    SCOPED_TRACE(pass.name);
    graph = pass.run(std::move(graph));
    verify(graph);
  }
  return graph;
}

namespace {

bool same_values(const Array& expected, const Array& actual) {
  if (!expected.type().is_float() || expected.type() != actual.type()) return expected == actual;
  float largest = 1;
  for (const float value : expected.values<float>()) largest = std::max(largest, std::abs(value));
  return std::ranges::equal(expected.values<float>(), actual.values<float>(),
                            [&](float a, float b) { return std::abs(a - b) <= 1e-4F * largest; });
}

}  // namespace

void expect_equivalent(const Graph& before, const Graph& after, int samples) {
  Random random(7);
  Interpreter original(before);
  Interpreter rewritten(after);
  const std::vector<Buffer> buffers = after.buffers(after.inputs);
  for (int sample = 0; sample < samples; ++sample) {
    Sample inputs;
    Sample moved;
    for (const Port& port : before.inputs) {
      inputs.push_back(random.array(before[port.tensor].type));
      moved.push_back(buffers[moved.size()].from_source(inputs.back()));
    }
    const Sample expected = original.run(inputs);
    const Sample actual = rewritten.run(moved);
    for (size_t i = 0; i < expected.size(); ++i) {
      const Array output = after.buffers(after.outputs)[i].to_source(actual[i]);
      ASSERT_TRUE(
          same_values(expected[i], expected[i].type().is_float() ? to_float(output) : output))
          << "output " << i << " of\n"
          << to_string(before) << "differs in\n"
          << to_string(after);
    }
  }
}

Graph simplified(const Graph& graph, const PassOptions& options) {
  Graph result = run_passes(simplify_passes(options), graph);
  expect_equivalent(graph, result);
  return result;
}

std::string layers_of(const Graph& graph) {
  std::string names;
  for (const Node& node : graph.nodes) {
    if (!node.as<Reshape>()) names += (names.empty() ? "" : " ") + std::string(node.op->name());
  }
  return names;
}

}  // namespace thimble::testing
