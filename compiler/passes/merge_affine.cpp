// A batch norm that follows no convolution, as in DenseNet, is a multiplication and an addition:
// two passes, and two roundings. A 1x1 depthwise convolution is one, with a 32-bit bias.

#include "compiler/ops/binary.h"
#include "compiler/ops/conv2d.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/channel_affine.h"

namespace thimble {
namespace {

// With fewer, a depthwise kernel leaves its vectors part empty.
constexpr int64_t kFewestDepthwiseChannels = 4;

std::optional<TensorId> merge_scale_and_shift(Rewriter& r, const Node& node) {
  const std::optional<ChannelAffine> second =
      node.as<Binary>() ? leading_affine(r, node) : std::nullopt;
  const Node* const before = second && r.is_private(second->x) ? r.producer(second->x) : nullptr;
  std::optional<ChannelAffine> both = before != nullptr ? leading_affine(r, *before) : std::nullopt;
  if (!both || !both->is_all || std::ssize(both->scale) < kFewestDepthwiseChannels)
    return std::nullopt;
  const int64_t channels = std::ssize(both->scale);
  for (int64_t c = 0; c < channels; ++c) {
    both->scale[c] *= second->scale[c];
    both->shift[c] = both->shift[c] * second->scale[c] + second->shift[c];
  }

  const Shape shape = r.shape(node.output());
  const int64_t rows = row_count(shape);
  Conv2d op;
  op.groups = channels;
  op.clamp = node.as<Binary>()->clamp;
  const std::vector inputs{
      r.reshape(both->x, {1, rows, element_count(shape) / (rows * channels), channels}),
      r.constant(Array::from_floats({channels, 1, 1, 1}, both->scale)),
      r.constant(Array::from_floats({channels}, both->shift))};
  return r.reshape(r.redo(*before, make_op(op), inputs, {&node}), shape);
}

}  // namespace

Graph merge_affine(Graph graph) { return Rewriter::apply(std::move(graph), merge_scale_and_shift); }

}  // namespace thimble
