// The operators that read or write chosen parts of a tensor.

#include <algorithm>
#include <utility>

#include "compiler/lower/movement/block.h"
#include "compiler/lower/movement/lowerings.h"
#include "compiler/ops/gather.h"
#include "compiler/ops/scatter.h"
#include "compiler/ops/strided_update.h"
#include "compiler/ops/support/movement.h"

namespace thimble::movement {
namespace {

constexpr double kCyclesPerIndex = 16;

Block whole_block(const TensorType& type, InstructionSet set) {
  return plan_block({.loops = {{type.bytes(), 1, 1}}}, set);
}

// An output can take the place of the data, but of no other input.
bool only_data_fits_output(const Layer& layer) {
  return std::all_of(layer.node.inputs.begin() + 1, layer.node.inputs.end(), [&](TensorId id) {
    return layer.graph[id].constant || layer.graph[id].type.bytes() != layer.output().bytes();
  });
}

Fields indices_fields(const Layer& layer, int64_t extent, bool wrap_negative, int64_t stride) {
  return {{"count", layer.input(1).elements()},
          {"lowest", wrap_negative ? -extent : 0},
          {"extent", extent},
          {"stride", stride}};
}

// One index of an axis, between tensors that have these extents along it.
Block slice_block(const AxisSplit& split, int64_t slice_bytes, int64_t from_extent,
                  int64_t to_extent, InstructionSet set) {
  return plan_block({.loops = {{split.outer, from_extent * slice_bytes, to_extent * slice_bytes},
                               {slice_bytes, 1, 1}},
                     .offsets = {slice_bytes}},
                    set);
}

Lowering lower_update(const Layer& layer, const StridedUpdate& op, InstructionSet set) {
  const int64_t width = byte_size(layer.output().dtype);
  const Shape& shape = layer.input(1).shape;
  const std::vector<int64_t> strides = contiguous_strides(shape);
  BlockShape view{.element_bytes = width, .offsets = {op.start * width}, .ordered = true};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    view.loops.push_back({shape[axis], strides[axis] * width, op.strides[axis] * width});
  }
  const Block whole = whole_block(layer.output(), set);
  const Block part = plan_block(view, set);
  return Kernel{
      .header = "scalar/move.h",
      .function = "scalar::update",
      .params_type = "scalar::Update",
      .params = {{"whole", whole.fields}, {"part", part.fields}, {"to", op.start * width}},
      .inputs = {0, 1},
      .in_place = only_data_fits_output(layer),
      .cycles = whole.cycles + part.cycles,
  };
}

Lowering lower_gather_elements(const Layer& layer, const Gather& op) {
  std::vector<int64_t> strides = contiguous_strides(layer.input().shape);
  const int64_t stride = std::exchange(strides[op.axis], 0);
  return Kernel{
      .header = "scalar/move.h",
      .function = fmt::format("scalar::gather_elements<{}>", c_type(layer.output().dtype)),
      .params_type = "scalar::GatherElements",
      .params = {{"indices",
                  indices_fields(layer, layer.input().shape[op.axis], op.wrap_negative, stride)},
                 {"data", broadcast_fields(layer.output().shape, {strides})}},
      .inputs = {0, 1},
      .can_fail = true,
      .cycles = 2 * kCyclesPerIndex * static_cast<double>(layer.output().elements()),
  };
}

Lowering lower_gather(const Layer& layer, const Gather& op, InstructionSet set) {
  const AxisSplit split = split_at(layer.input().shape, op.axis);
  const int64_t slice_bytes = split.inner * byte_size(layer.output().dtype);
  const int64_t count = layer.input(1).elements();
  const Block slice = slice_block(split, slice_bytes, split.extent, count, set);
  return Kernel{
      .header = "scalar/move.h",
      .function = "scalar::gather",
      .params_type = "scalar::Gather",
      .params = {{"indices", indices_fields(layer, split.extent, op.wrap_negative, slice_bytes)},
                 {"slice", slice.fields}},
      .inputs = {0, 1},
      .can_fail = true,
      .cycles = static_cast<double>(count) * (kCyclesPerIndex + slice.cycles),
  };
}

Lowering lower_scatter(const Layer& layer, const Scatter& op, InstructionSet set) {
  const AxisSplit split = split_at(layer.input().shape, op.axis);
  const int64_t slice_bytes = split.inner * byte_size(layer.output().dtype);
  const int64_t count = layer.input(1).elements();
  const Block slice = slice_block(split, slice_bytes, count, split.extent, set);
  const Block whole = whole_block(layer.output(), set);
  return Kernel{
      .header = "scalar/move.h",
      .function = "scalar::scatter",
      .params_type = "scalar::Scatter",
      .params = {{"indices", indices_fields(layer, split.extent, true, slice_bytes)},
                 {"slice", slice.fields},
                 {"whole", whole.fields}},
      .inputs = {0, 1, 2},
      .can_fail = true,
      .in_place = only_data_fits_output(layer),
      .cycles = whole.cycles + static_cast<double>(count) * (kCyclesPerIndex + slice.cycles),
  };
}

}  // namespace

Lowering lower_indexed(const Layer& layer, InstructionSet set) {
  if (const auto* op = layer.node.as<Gather>()) {
    if (!op->elementwise) return lower_gather(layer, *op, set);
    if (set != InstructionSet::Portable) return Refusal{"needs whole slices"};
    return lower_gather_elements(layer, *op);
  }
  if (const auto* op = layer.node.as<Scatter>()) return lower_scatter(layer, *op, set);
  return lower_update(layer, layer.op<StridedUpdate>(), set);
}

}  // namespace thimble::movement
