#pragma once

// Memory problems made of sizes alone.

#include <vector>

#include "compiler/memory/planner.h"
#include "tests/support/random.h"

namespace thimble::testing {

class Sketch {
 public:
  TensorId input(int64_t rows, int64_t row_bytes);
  void output(TensorId id);
  // Give it a next value with update().
  TensorId state(int64_t rows, int64_t row_bytes);
  void update(TensorId state, TensorId next);

  // Like a convolution with as much padding below as above.
  TensorId window(TensorId x, RowWindow window, int64_t row_bytes, int64_t scratch_bytes = 0);
  // Element by element, over tensors of one shape.
  TensorId add(TensorId a, TensorId b);
  // Reads all of its inputs at any time.
  TensorId dense(const std::vector<TensorId>& inputs, int64_t rows, int64_t row_bytes);
  TensorId reduce(TensorId x, int64_t bytes);
  TensorId view(TensorId x, int64_t offset, int64_t rows, int64_t row_bytes);
  // Row by row, as along the channels.
  TensorId interleave(TensorId a, TensorId b);
  TensorId join(const std::vector<TensorId>& parts);

  int64_t rows(TensorId id) const { return graph_[id].type.shape[1]; }
  int64_t row_bytes(TensorId id) const { return graph_[id].type.shape[2]; }
  int64_t bytes(TensorId id) const { return graph_[id].type.bytes(); }

  MemoryProblem problem(const MemoryOptions& options = {}) const {
    return {graph_, nodes_, options};
  }
  // The plan, once the checker has passed it.
  Plan plan(const MemoryOptions& options = {}) const;

 private:
  TensorId tensor(int64_t rows, int64_t row_bytes);
  RowOperand operand(TensorId id, std::optional<RowWindow> window) const;
  TensorId append(const std::vector<TensorId>& inputs, TensorId output, NodeAccess how);

  Graph graph_;
  std::vector<NodeAccess> nodes_;
};

// With branches, residuals, views, joins, reductions and state.
Sketch random_sketch(Random& random, int layers);

}  // namespace thimble::testing
