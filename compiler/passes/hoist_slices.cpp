#include "compiler/ops/batch_matmul.h"
#include "compiler/ops/binary.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/norm.h"
#include "compiler/ops/softmax.h"
#include "compiler/ops/strided_copy.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/operators.h"
#include "compiler/passes/support/rewriter.h"
#include "compiler/passes/support/views.h"

namespace thimble {
namespace {

// A slice passes a residual connection once both branches have brought it there: one a round.
constexpr int kMostHoistRounds = 4;

// One slice, and the layer that it reads.
class Hoist {
 public:
  Hoist(Rewriter& r, const Node& slice, const Node& layer)
      : r_(r),
        layer_(layer),
        walk_(walk_of(r.graph(), slice)),
        shape_(r.shape(slice.output())),
        full_(r.shape(layer.output())) {}

  std::optional<TensorId> result() {
    if (is_rearrangement(r_.graph(), layer_)) return part(0, walk_of(r_.graph(), layer_), shape_);
    if (is_unary(layer_) || layer_.as<Binary>()) return elementwise(layer_.inputs.size(), shape_);

    const std::optional<Walk> vectors = whole_vectors();
    if (!vectors) return std::nullopt;
    const Shape matrix{vectors->size(), full_.back()};
    const auto* const norm = layer_.as<Norm>();
    if (norm != nullptr && norm->kind != Norm::Kind::Group) return elementwise(1, matrix);
    if (layer_.as<Softmax>()) return elementwise(layer_.inputs.size(), matrix);
    if (layer_.as<Linear>()) return product(*vectors, {vectors->size()});
    if (layer_.as<BatchMatmul>() && r_.shape(layer_.inputs[0])[0] == full_[0] &&
        spans_batches(*vectors)) {
      return product(*vectors, {full_[0], vectors->size() / full_[0]});
    }
    return std::nullopt;
  }

 private:
  // Which vectors along the last axis the slice keeps, if it cuts none.
  std::optional<Walk> whole_vectors() const {
    const int64_t depth = full_.empty() ? 1 : full_.back();
    if (full_.empty() || walk_.size() % depth != 0 || walk_.start % depth != 0) return std::nullopt;
    const auto axes = walk_.by_axis({walk_.size() / depth, depth});
    if (!axes || Walk((*axes)[1]) != Walk::in_order(depth)) return std::nullopt;
    Walk::Loops loops = (*axes)[0];
    for (Walk::Loop& loop : loops) {
      if (loop.stride % depth != 0) return std::nullopt;
      loop.stride /= depth;
    }
    return Walk(loops, walk_.start / depth);
  }

  // Whether it takes as many rows from each batch, batch after batch.
  bool spans_batches(const Walk& rows) const {
    const std::vector<int64_t> offsets = rows.offsets();
    const int64_t each = rows.size() / full_[0];
    if (rows.size() % full_[0] != 0) return false;
    for (int64_t i = 0; i < rows.size(); ++i) {
      if (offsets[i] / full_[1] != i / each) return false;
    }
    return true;
  }

  // The slice of an input that the layer reads in the order `reading`.
  std::optional<TensorId> part(size_t input, const Walk& reading, const Shape& shape) {
    const std::optional<Walk> walk = reading.then(walk_);
    if (!walk || walk->loops.size() > kMaxRank) return std::nullopt;
    return copy_along(r_, layer_.inputs[input], *walk, shape);
  }

  std::optional<TensorId> elementwise(size_t operands, const Shape& shape) {
    std::vector<TensorId> inputs = layer_.inputs;
    for (size_t i = 0; i < operands; ++i) {
      const TensorType type = r_.type(inputs[i]);
      if (type.quantization && type.quantization->per_channel()) return std::nullopt;
      const Walk reading = Walk::strided(full_, broadcast_strides(type.shape, full_));
      const std::optional<TensorId> sliced = part(i, reading, shape);
      if (!sliced) return std::nullopt;
      inputs[i] = type.shape == full_ ? *sliced : without_repeats(r_, *sliced);
    }
    return r_.reshape(compose::expand(r_, r_.redo(layer_, layer_.op, inputs), shape), shape_);
  }

  std::optional<TensorId> product(const Walk& rows, Shape shape) {
    std::vector<TensorId> inputs = layer_.inputs;
    const int64_t depth = r_.shape(inputs[0]).back();
    Walk::Loops loops = rows.loops;
    for (Walk::Loop& loop : loops) loop.stride *= depth;
    loops.push_back({depth, 1});
    if (loops.size() > kMaxRank) return std::nullopt;
    shape.push_back(depth);
    inputs[0] = copy_along(r_, inputs[0], Walk(loops, rows.start * depth), shape);
    return r_.reshape(r_.redo(layer_, layer_.op, inputs), shape_);
  }

  Rewriter& r_;
  const Node& layer_;
  Walk walk_;
  Shape shape_;
  Shape full_;
};

std::optional<TensorId> hoist_slice(Rewriter& r, const Node& node) {
  if (!node.as<StridedCopy>() || !is_rearrangement(r.graph(), node)) return std::nullopt;
  const TensorId x = node.inputs[0];
  const Node* const layer = r.producer(x);
  // Slicing each operand must cost less than it saves.
  const int64_t kept = r.type(node.output()).elements();
  if (layer == nullptr || !r.is_private(x) || kept == 0 || 2 * kept > r.type(x).elements())
    return std::nullopt;
  return Hoist(r, node, *layer).result();
}

}  // namespace

Graph hoist_slices(Graph graph) {
  for (int round = 0; round < kMostHoistRounds; ++round) {
    bool moved = false;
    graph = Rewriter::apply(std::move(graph), [&](Rewriter& r, const Node& node) {
      const std::optional<TensorId> result = hoist_slice(r, node);
      moved |= result.has_value();
      return result;
    });
    if (!moved) break;
    graph = share_subexpressions(choose_layouts(std::move(graph)));
  }
  return graph;
}

}  // namespace thimble
