#include "compiler/import/pt2/records.h"

#include <utility>

#include "compiler/ops/transpose.h"

namespace thimble::pt2 {
namespace {

// The (extent, stride) of each run of axes that memory holds as one.
std::vector<std::pair<int64_t, int64_t>> memory_runs(const Shape& shape, const Integers& strides) {
  std::vector<std::pair<int64_t, int64_t>> result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] <= 1) continue;
    if (!result.empty() && result.back().second % shape[axis] == 0 &&
        result.back().second / shape[axis] == strides[axis]) {
      result.back() = {result.back().first * shape[axis], strides[axis]};
    } else {
      result.emplace_back(shape[axis], strides[axis]);
    }
  }
  return result;
}

}  // namespace

TensorType recorded_type(const Context& context, const std::string& tensor) {
  const TensorMeta& meta = context.program.meta(tensor);
  if (meta.sparse) user_error("sparse tensors are not supported");
  TensorType type{graph_dtype(meta.type), context.symbols.shape(meta)};
  if (is_complex(meta.type)) type.shape.push_back(2);
  return type;
}

Permutation memory_order(const Symbols& symbols, const TensorMeta& meta) {
  const Shape shape = symbols.shape(meta);
  if (shape.size() != 4 || is_complex(meta.type)) return {};
  const Permutation nhwc{0, 2, 3, 1};
  const bool same_bytes = shape[1] == 1 || shape[2] * shape[3] == 1;
  const Integers strides = permuted(symbols.evaluate(meta.strides), nhwc);
  const Shape buffer = permuted(shape, nhwc);
  return !same_bytes &&
                 memory_runs(buffer, strides) == memory_runs(buffer, contiguous_strides(buffer))
             ? nhwc
             : Permutation{};
}

bool lie_alike(const Symbols& symbols, const TensorMeta& a, const TensorMeta& b) {
  return memory_runs(symbols.shape(a), symbols.evaluate(a.strides)) ==
         memory_runs(symbols.shape(b), symbols.evaluate(b.strides));
}

}  // namespace thimble::pt2
