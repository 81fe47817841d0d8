// The operators whose output is a few boxes, each copied from one place.

#include <algorithm>
#include <numeric>

#include "compiler/lower/movement/lowerings.h"
#include "compiler/lower/movement/transfer.h"
#include "compiler/ops/concat.h"
#include "compiler/ops/pad.h"
#include "compiler/ops/splice.h"
#include "compiler/ops/strided_copy.h"
#include "compiler/ops/transpose.h"

namespace thimble::movement {
namespace {

// As in scalar::Move.
constexpr int kFromFill = -1;
constexpr int kFromOutput = -2;

// A pass is long enough to repay its overhead, and short enough to cost little RAM.
constexpr int64_t kPassBytes = 1024;
// Working by rows saves RAM only if it is not much slower.
constexpr double kMostRowOverhead = 1.5;

// A box of the output, and where its elements come from. All is counted in elements.
struct Box {
  int source = 0;
  Shape corner;
  Shape shape;
  int64_t from = 0;
  std::vector<int64_t> from_strides;
  int64_t channel_step = 1;  // in the output, along its last axis
};

int64_t offset_at(const Shape& position, const std::vector<int64_t>& strides) {
  return std::inner_product(position.begin(), position.end(), strides.begin(), int64_t{0});
}

Box whole_input(const Layer& layer, int input, Shape corner) {
  const Shape& shape = layer.input(input).shape;
  return {input, std::move(corner), shape, 0, contiguous_strides(shape)};
}

// From the innermost axis outwards, each border is made from what is already there.
std::vector<Box> pad_boxes(const Layer& layer, const Pad& op) {
  const Shape& input = layer.input().shape;
  const Shape& output = layer.output().shape;
  std::vector<Box> boxes{whole_input(layer, 0, op.before)};
  Box filled{kFromOutput, op.before, input, 0, contiguous_strides(output)};
  for (size_t axis = input.size(); axis-- > 0;) {
    const int64_t extent = input[axis];
    for (const bool before : {true, false}) {
      Box border = filled;
      border.corner[axis] = before ? 0 : op.before[axis] + extent;
      border.shape[axis] = before ? op.before[axis] : op.after[axis];
      Shape source = filled.corner;
      if (op.mode == Pad::Mode::Constant) {
        border.source = kFromFill;
        std::ranges::fill(border.from_strides, 0);
      } else if (op.mode == Pad::Mode::Reflect) {
        source[axis] += before ? op.before[axis] : extent - 2;
        border.from_strides[axis] *= -1;
      } else if (op.mode == Pad::Mode::Replicate) {
        source[axis] += before ? 0 : extent - 1;
        border.from_strides[axis] = 0;
      } else if (before) {
        source[axis] += extent - op.before[axis];
      }
      if (border.source == kFromOutput) border.from = offset_at(source, filled.from_strides);
      boxes.push_back(border);
    }
    filled.corner[axis] = 0;
    filled.shape[axis] = output[axis];
  }
  return boxes;
}

std::vector<Box> splice_boxes(const Layer& layer, const Splice& op) {
  std::vector<Box> boxes;
  for (const auto& [count, from, from_step, to, to_step] : op.parts) {
    Box box = whole_input(layer, static_cast<int>(boxes.size()), Shape(layer.output().rank()));
    box.corner.back() = to;
    box.shape.back() = count;
    box.from = from;
    box.from_strides.back() = from_step;
    box.channel_step = to_step;
    boxes.push_back(std::move(box));
  }
  return boxes;
}

std::vector<Box> boxes_of(const Layer& layer) {
  const Shape& shape = layer.output().shape;
  Shape corner(shape.size());
  if (const auto* op = layer.node.as<StridedCopy>())
    return {{0, corner, shape, op->start, op->strides}};
  if (const auto* op = layer.node.as<Transpose>()) {
    return {
        {0, corner, shape, 0, permuted(contiguous_strides(layer.input().shape), op->permutation)}};
  }
  if (const auto* op = layer.node.as<Pad>()) return pad_boxes(layer, *op);
  if (const auto* op = layer.node.as<Splice>()) return splice_boxes(layer, *op);
  const int axis = layer.op<Concat>().axis;
  std::vector<Box> boxes;
  for (int input = 0; input < std::ssize(layer.node.inputs); ++input) {
    boxes.push_back(whole_input(layer, input, corner));
    corner[axis] += layer.input(input).shape[axis];
  }
  return boxes;
}

int32_t fill_word(const Layer& layer) {
  const auto* const op = layer.node.as<Pad>();
  if (op == nullptr) return 0;
  const Array element = op->fill(layer.output());
  uint32_t word = 0;
  for (size_t i = 0; i < sizeof word; ++i) {
    word |= static_cast<uint32_t>(element.bytes()[i % element.bytes().size()]) << (8 * i);
  }
  return static_cast<int32_t>(word);
}

Kernel moves_kernel(const Layer& layer, const std::vector<Box>& boxes, InstructionSet set,
                    bool by_rows, bool windowed) {
  const TensorType& output = layer.output();
  const int64_t width = byte_size(output.dtype);
  const std::vector<int64_t> strides = contiguous_strides(output.shape);
  const int axis = by_rows ? row_axis(output.shape) : -1;
  const int64_t rows = by_rows ? row_count(output.shape) : 1;
  const int64_t row_bytes = output.bytes() / rows;
  // Short passes let the output overlap an input, but only one that has a row window.
  const int64_t rows_per_pass =
      windowed ? std::clamp<int64_t>(kPassBytes / row_bytes, 1, rows) : rows;

  Fields moves;
  double cycles = 0;
  for (const Box& box : boxes) {
    const bool empty = element_count(box.shape) == 0;
    // An array cannot be empty, so one move stays even if all of them are.
    if (empty && (!moves.empty() || &box != &boxes.back())) continue;
    const int64_t first_row = by_rows ? box.corner[axis] : 0;
    const int64_t to = offset_at(box.corner, strides) * width - first_row * row_bytes;
    TransferShape shape{.element_bytes = width,
                        .rows_per_pass = rows_per_pass,
                        .offsets = {box.from * width, to},
                        .fills = box.source == kFromFill};
    for (int i = 0; i < output.rank(); ++i) {
      const int64_t stride = i == output.rank() - 1 ? box.channel_step : strides[i];
      const StridedLoop loop{box.shape[i], {box.from_strides[i] * width, stride * width}};
      if (i == axis) {
        shape.rows = loop;
      } else {
        shape.loops.push_back(loop);
      }
    }
    const StridedLoop row_loop = shape.rows.value_or(StridedLoop{1, {0, 0}});
    const Transfer copy = plan_transfer(shape, layer.target, set);
    const int64_t passes = ceil_div(rows, rows_per_pass);
    cycles += copy.cycles +
              glue_cycles(layer.target, 12 * passes + 28 * std::min(passes, row_loop.count));
    moves.push_back({"", Fields{{"copy", copy.fields},
                                {"source", box.source},
                                {"joins_rows", copy.joins_rows},
                                {"windowed", windowed},
                                {"first_row", first_row},
                                {"end_row", empty ? 0 : first_row + row_loop.count},
                                {"from", box.from * width},
                                {"from_row_stride", row_loop.strides[0]},
                                {"to", to}}});
  }

  return {
      .header = "scalar/move.h",
      .function = fmt::format("scalar::{}<{}>", by_rows ? "move_rows" : "move", moves.size()),
      .params_type = fmt::format("scalar::Moves<{}>", moves.size()),
      .params = {{"row_bytes", row_bytes},
                 {"rows_per_pass", rows_per_pass},
                 {"fill", fill_word(layer)},
                 {"moves", moves}},
      .inputs = identity_permutation(layer.node.inputs.size()),
      .inputs_as_array = true,
      .rows = by_rows ? RowMode::Output : RowMode::Whole,
      .rows_per_pass = windowed ? rows_per_pass : 0,
      .cycles = cycles,
      .cycles_per_call = glue_cycles(layer.target, 20 + 60 * moves.size()),
  };
}

}  // namespace

Lowering lower_moves(const Layer& layer, InstructionSet set) {
  const TensorType& output = layer.output();
  const std::vector<Box> boxes = boxes_of(layer);
  const bool windowed =
      layer.node.op->row_window(layer.graph.types(layer.node.inputs), 0).has_value();
  const bool reads_other_rows =
      !windowed && std::ranges::count(boxes, kFromOutput, &Box::source) > 0;
  Kernel whole = moves_kernel(layer, boxes, set, false, false);
  if (output.elements() == 0 || row_count(output.shape) < 2 || reads_other_rows) return whole;
  Kernel by_rows = moves_kernel(layer, boxes, set, true, windowed);
  const bool in_a_chain = windowed && output.bytes() > kPassBytes;
  return in_a_chain || by_rows.cycles <= kMostRowOverhead * whole.cycles ? by_rows : whole;
}

}  // namespace thimble::movement
