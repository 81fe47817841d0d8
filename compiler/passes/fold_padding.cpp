#include <algorithm>
#include <limits>

#include "compiler/ops/conv2d.h"
#include "compiler/ops/pad.h"
#include "compiler/ops/pool2d.h"
#include "compiler/ops/reshape.h"
#include "compiler/ops/strided_copy.h"
#include "compiler/ops/transpose.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/support/operators.h"
#include "compiler/passes/support/rewriter.h"
#include "compiler/passes/support/walk.h"

namespace thimble {
namespace {

// A tensor as the constant padding of another.
struct Padded {
  const Node* node;
  Pad pad;
  TensorId inner;
};

// Amounts by axis, after a reshape that only adds or drops axes of extent 1.
std::optional<Shape> reshaped_amounts(const Shape& amounts, const Shape& from, const Shape& to) {
  Shape result;
  size_t axis = 0;
  for (const int64_t extent : to) {
    while (extent != 1 && from.at(axis) == 1) ++axis;
    if (extent != 1 && from[axis] != extent) return std::nullopt;
    result.push_back(extent == 1 ? 0 : amounts[axis++]);
  }
  return result;
}

// Looks through the steps with which an importer brings a tensor to NHWC.
std::optional<Padded> find_padding(Rewriter& r, TensorId id, int steps = 3) {
  const Node* const node = r.producer(id);
  if (node == nullptr || !r.is_private(id)) return std::nullopt;
  const TensorType from = r.type(node->inputs[0]);
  if (from.elements() == 0 || from.with_shape(r.shape(id)) != r.type(id)) return std::nullopt;
  if (const auto* op = node->as<Pad>()) {
    if (op->mode != Pad::Mode::Constant) return std::nullopt;
    return Padded{node, *op, node->inputs[0]};
  }
  const auto* const transpose = node->as<Transpose>();
  if (steps == 0 || (transpose == nullptr && !node->as<Reshape>())) return std::nullopt;
  std::optional<Padded> found = find_padding(r, node->inputs[0], steps - 1);
  if (!found) return std::nullopt;
  Shape shape = r.shape(id);
  for (Shape* amounts : {&found->pad.before, &found->pad.after}) {
    const std::optional<Shape> moved = transpose != nullptr
                                           ? permuted(*amounts, transpose->permutation)
                                           : reshaped_amounts(*amounts, from.shape, r.shape(id));
    if (!moved) return std::nullopt;
    *amounts = *moved;
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] -= (*amounts)[axis];
  }
  found->inner = transpose != nullptr ? r.transpose(found->inner, transpose->permutation)
                                      : r.reshape(found->inner, shape);
  return found;
}

bool fills_with(const Pad& pad, const TensorType& type, float value) {
  return type.is_float() ? pad.value == value : type.quantize(pad.value) == type.quantize(value);
}

// Whether a pool whose window has taken on the padding gives the same result, once adjusted.
bool adjust_pool(Pool2d& pool, const Window& before, const Pad& pad, const TensorType& type) {
  const auto always_meets_input = [](const WindowAxis& axis) {
    return axis.dilation == 1 && std::max(axis.pad_before, axis.pad_after) < axis.size;
  };
  if (!always_meets_input(pool.window.y) || !always_meets_input(pool.window.x)) return false;
  if (pool.kind == Pool2d::Kind::Max)
    return fills_with(pad, type, -std::numeric_limits<float>::infinity());
  if (!pool.count_padding && (before.y.padded() || before.x.padded())) return false;
  pool.count_padding = true;
  return fills_with(pad, type, 0);
}

std::optional<TensorId> absorb_padding(Rewriter& r, const Node& node) {
  if (!node.as<Conv2d>() && !node.as<Pool2d>()) return std::nullopt;
  const std::optional<Padded> found = find_padding(r, node.inputs[0]);
  if (!found) return std::nullopt;
  const Pad& pad = found->pad;
  if (pad.before[0] + pad.after[0] + pad.before[3] + pad.after[3] != 0) return std::nullopt;
  const auto widened = [&](auto op) {
    op.window.y.pad_before += pad.before[1];
    op.window.y.pad_after += pad.after[1];
    op.window.x.pad_before += pad.before[2];
    op.window.x.pad_after += pad.after[2];
    return op;
  };
  std::vector<TensorId> inputs = node.inputs;
  inputs[0] = found->inner;
  const TensorType type = r.type(found->inner);
  if (const auto* conv = node.as<Conv2d>()) {
    if (!fills_with(pad, type, 0)) return std::nullopt;
    return r.redo(node, make_op(widened(*conv)), inputs, {found->node});
  }
  Pool2d pool = widened(*node.as<Pool2d>());
  if (!adjust_pool(pool, node.as<Pool2d>()->window, pad, type)) return std::nullopt;
  return r.redo(node, make_op(pool), inputs, {found->node});
}

// Makes the axis give only `count` outputs from `first`, if less padding can.
bool crop_window(WindowAxis& axis, int64_t input, int64_t first, int64_t count) {
  axis.pad_before -= first * axis.stride;
  axis.pad_after = std::max<int64_t>(axis.tap(count - 1, axis.size - 1) + 1 - input, 0);
  return axis.pad_before >= 0 && axis.output_extent(input) == count;
}

// A causal convolution is often padded at both ends, and its surplus then cut off.
std::optional<TensorId> absorb_crop(Rewriter& r, const Node& node) {
  const auto* const crop = node.as<StridedCopy>();
  if (crop == nullptr || !is_rearrangement(r.graph(), node)) return std::nullopt;
  const Match<Conv2d> conv = r.match_private<Conv2d>(node.inputs[0]);
  if (!conv || element_count(crop->shape) == 0) return std::nullopt;
  const Shape input = r.shape(conv.input());
  const Shape full = r.shape(node.inputs[0]);
  const Walk walk = walk_of(r.graph(), node);
  const int64_t pixels = walk.size() / (full[0] * full[3]);
  const int64_t top = crop->start / (full[2] * full[3]);
  const int64_t left = crop->start / full[3] % full[2];
  for (int64_t width = full[2] - left; width > 0; --width) {
    const Shape kept{full[0], pixels / width, width, full[3]};
    if (top + kept[1] > full[1] ||
        walk != Walk::strided(kept, contiguous_strides(full), (top * full[2] + left) * full[3])) {
      continue;
    }
    Conv2d op = *conv.op;
    if (!crop_window(op.window.y, input[1], top, kept[1]) ||
        !crop_window(op.window.x, input[2], left, width))
      break;
    return r.reshape(r.redo(*conv.node, make_op(op), conv.node->inputs, {&node}), crop->shape);
  }
  return std::nullopt;
}

}  // namespace

Graph fold_padding(Graph graph) {
  return Rewriter::apply(std::move(graph), [](Rewriter& r, const Node& node) {
    return node.as<StridedCopy>() ? absorb_crop(r, node) : absorb_padding(r, node);
  });
}

}  // namespace thimble
