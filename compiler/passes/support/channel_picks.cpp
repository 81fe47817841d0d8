#include "compiler/passes/support/channel_picks.h"

#include "compiler/ops/strided_copy.h"

namespace thimble {

std::optional<std::vector<int64_t>> channel_picks(const Graph& graph, const Node& node) {
  const auto* copy = node.as<StridedCopy>();
  if (!copy || element_count(copy->shape) == 0) return std::nullopt;
  const TensorType& input = graph[node.inputs[0]].type;
  if (input.rank() < 2) return std::nullopt;
  int64_t step = input.shape.back();
  // The axes from `inner` on lie within a pixel.
  auto inner = std::ssize(copy->shape);
  for (int64_t left = element_count(copy->shape); inner > 0 && left > input.elements() / step;)
    left /= copy->shape[--inner];
  for (int64_t axis = inner - 1; axis >= 0; step *= copy->shape[axis--]) {
    if (copy->shape[axis] != 1 && copy->strides[axis] != step) return std::nullopt;
  }
  // A view that spans all pixels and stays inside its tensor cannot leave a pixel.
  if (step != input.elements()) return std::nullopt;
  return strided_offsets({copy->shape.begin() + inner, copy->shape.end()},
                         {copy->strides.begin() + inner, copy->strides.end()}, copy->start);
}

}  // namespace thimble
