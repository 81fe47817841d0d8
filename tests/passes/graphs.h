#pragma once

#include <string_view>

#include "compiler/ops/binary.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/support/builder.h"
#include "compiler/ops/support/window.h"
#include "compiler/passes/pipeline.h"
#include "tests/support/random.h"

namespace thimble::testing {

// Builds a float graph as an importer of a channels-first model would.
class Net : public Builder {
 public:
  explicit Net(Graph& graph, uint32_t seed = 1);

  TensorId in(Shape shape, DType dtype = DType::Float32);
  void out(TensorId id) { output("y", id); }
  TensorId weights(Shape shape) { return constant(random.floats(std::move(shape))); }

  // On [N, C, H, W] or [N, C, T].
  TensorId conv(TensorId x, int64_t channels, const WindowAxis& axis = {}, int64_t groups = 1);
  TensorId max_pool(TensorId x, const WindowAxis& axis);
  TensorId batch_norm(TensorId x);

  TensorId linear(TensorId x, int64_t outputs);
  TensorId binary(Binary::Kind kind, TensorId a, TensorId b);
  TensorId apply(Function function, TensorId x, float a = 0, float b = 0);
  TensorId relu(TensorId x);

  Random random;
};

// Verifies the graph after each pass.
Graph run_passes(const std::vector<Pass>& passes, Graph graph);

// Fails the test unless both give the same outputs on random inputs: codes, indices and masks
// exactly, floats to within rounding.
void expect_equivalent(const Graph& before, const Graph& after, int samples = 2);

// The graph after simplify_passes(), checked as above.
Graph simplified(const Graph& graph, const PassOptions& options = {});

// The names of the operators that cost anything, in order: "transpose conv2d linear".
std::string layers_of(const Graph& graph);

}  // namespace thimble::testing
