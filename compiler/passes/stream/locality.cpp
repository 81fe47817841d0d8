#include "compiler/passes/stream/locality.h"

#include <algorithm>

#include "compiler/ops/batch_matmul.h"
#include "compiler/ops/binary.h"
#include "compiler/ops/compare.h"
#include "compiler/ops/concat.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/fourier/spectrum.h"
#include "compiler/ops/gather.h"
#include "compiler/ops/gru.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/log_power.h"
#include "compiler/ops/lstm.h"
#include "compiler/ops/norm.h"
#include "compiler/ops/pad.h"
#include "compiler/ops/pool2d.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/reshape.h"
#include "compiler/ops/softmax.h"
#include "compiler/ops/strided_copy.h"
#include "compiler/ops/transpose.h"
#include "compiler/ops/where.h"

namespace thimble::stream {
namespace {

using Finding = std::variant<Locality, Obstacle>;

Obstacle whole_window() { return {"it needs the whole window"}; }
Obstacle as_features() { return {"its weights go along the axis", true}; }

class Examiner {
 public:
  Examiner(const Graph& graph, const Node& node, const std::vector<std::optional<TimeAxis>>& inputs)
      : graph_(graph),
        node_(node),
        inputs_(inputs),
        first_(std::ranges::find_if(inputs, [](const auto& axis) { return axis.has_value(); }) -
               inputs.begin()),
        time_(inputs.at(first_).value()),
        shape_(graph[node.inputs[first_]].type.shape),
        is_last_(time_.axis + 1 == std::ssize(shape_)) {}

  Finding run() const {
    if (node_.as<Lstm>() || node_.as<Gru>())
      return first_ == 0 && is_last_ ? as_features() : whole_window();
    if (node_.outputs.size() != 1 || graph_[node_.output()].type.elements() == 0)
      return whole_window();
    if (const auto* op = node_.as<Concat>(); op && op->axis == time_.axis) return joining(*op);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!inputs_[i] && !graph_[node_.inputs[i]].constant)
        return Obstacle{"one of its operands depends on the whole window"};
    }
    if (node_.op->traits().is_unary || node_.as<Binary>() || node_.as<Compare>() ||
        node_.as<Where>())
      return broadcasting();
    if (node_.as<Softmax>()) return is_last_ ? whole_window() : broadcasting();
    if (node_.as<Concat>()) {
      const bool all_alike = std::ranges::count(inputs_, time_) == std::ssize(inputs_);
      return stepwise_if(all_alike, time_.axis);
    }
    if (std::ranges::count(inputs_, std::optional<TimeAxis>()) + 1 != std::ssize(inputs_))
      return whole_window();
    if (const auto* op = node_.as<BatchMatmul>()) return product(*op);
    return first_ == 0 ? of_first_input() : whole_window();
  }

 private:
  Finding of_first_input() const {
    const int axis = time_.axis;
    if (const auto* op = node_.as<Conv2d>()) return is_last_ ? as_features() : sliding(*op);
    if (const auto* op = node_.as<Pool2d>()) return sliding(*op);
    if (const auto* op = node_.as<Spectrum>()) return transform(*op);
    if (const auto* op = node_.as<Pad>()) return padding(*op);
    if (const auto* op = node_.as<StridedCopy>()) return view(*op);
    if (const auto* op = node_.as<Reshape>()) return reshaping(*op);
    if (const auto* op = node_.as<Transpose>()) return stepwise(inverse(op->permutation)[axis]);
    if (node_.as<Linear>()) return is_last_ ? as_features() : stepwise(axis);
    if (const auto* op = node_.as<Norm>())
      return stepwise_if(!is_last_ && (op->kind != Norm::Kind::Group || axis == 0), axis);
    if (const auto* op = node_.as<Reduce>())
      return stepwise_if(axis < op->first_axis || axis >= op->end_axis, axis);
    if (const auto* op = node_.as<Gather>()) {
      const int added = axis < op->axis ? 0 : graph_[node_.inputs[1]].type.rank() - 1;
      return stepwise_if(!op->elementwise && axis != op->axis, axis + added);
    }
    return stepwise_if(node_.as<LogPower>() && (axis == 1 || axis == 3), axis - 1);
  }

  Finding stepwise(int axis) const {
    return Locality{.output = TimeAxis{axis, time_.unit},
                    .op_for = [op = node_.op](const Shape&, const WindowAxis&) { return op; }};
  }

  Finding stepwise_if(bool holds, int axis) const {
    return holds ? stepwise(axis) : whole_window();
  }

  // `change` edits a copy of the operator for a window.
  template <typename T, typename Change>
  Finding windowed(const T& op, const WindowAxis& window, bool reflects, Change change) const {
    if (time_.unit != 1) return whole_window();
    return Locality{time_, window, reflects ? std::max(window.pad_before, window.pad_after) + 1 : 1,
                    [op, change](const Shape&, const WindowAxis& piece) {
                      T copy = op;
                      return change(copy, piece) ? make_op(std::move(copy)) : nullptr;
                    }};
  }

  Finding broadcasting() const {
    const Shape& output = graph_[node_.output()].type.shape;
    const int axis = time_.axis + static_cast<int>(output.size() - shape_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Shape& own = graph_[node_.inputs[i]].type.shape;
      const int own_axis = axis - static_cast<int>(output.size() - own.size());
      if (!inputs_[i] && own_axis >= 0 && own[own_axis] != 1)
        return Obstacle{"its constant differs from step to step"};
      if (inputs_[i] &&
          (inputs_[i] != TimeAxis{own_axis, time_.unit} || own[own_axis] != output[axis]))
        return whole_window();
    }
    return stepwise(axis);
  }

  Finding product(const BatchMatmul& op) const {
    if (time_.axis == 0) return stepwise_if(graph_[node_.inputs[1 - first_]].type.shape[0] == 1, 0);
    const int depth = first_ == 0 || op.b_transposed ? 2 : 1;
    return time_.axis == depth ? as_features() : stepwise(first_ == 0 ? 1 : 2);
  }

  template <typename T>
  Finding sliding(const T& op) const {
    if (time_.axis == 0 || is_last_) return stepwise(time_.axis);
    const bool is_down = time_.axis == 1;
    return windowed(op, is_down ? op.window.y : op.window.x, false,
                    [is_down](T& copy, const WindowAxis& piece) {
                      (is_down ? copy.window.y : copy.window.x) = piece;
                      if constexpr (std::is_same_v<T, Pool2d>) {
                        if (piece.pad_after == 0) copy.overhang[is_down ? 0 : 1] = 0;
                      }
                      return true;
                    });
  }

  Finding transform(const Spectrum& op) const {
    if (time_.axis == 0) return stepwise(0);
    if (op.frames.output_extent(shape_[1]) == 1) return Obstacle{"it transforms the whole window"};
    return windowed(op, op.frames, op.reflects, [](Spectrum& copy, const WindowAxis& piece) {
      copy.frames = piece;
      return true;
    });
  }

  Finding padding(const Pad& op) const {
    const int axis = time_.axis;
    const WindowAxis window{.pad_before = op.before[axis], .pad_after = op.after[axis]};
    if (!window.padded()) return stepwise(axis);
    if (op.mode == Pad::Mode::Circular) return whole_window();
    return windowed(op, window, op.mode == Pad::Mode::Reflect,
                    [axis](Pad& copy, const WindowAxis& piece) {
                      copy.before[axis] = piece.pad_before;
                      copy.after[axis] = piece.pad_after;
                      return copy.before != Shape(copy.before.size()) || copy.after != copy.before;
                    });
  }

  // As of a pre-emphasis, whose first sample stays as it is.
  Finding joining(const Concat& op) const {
    const auto extent = [&](TensorId id) { return graph_[id].type.shape[op.axis]; };
    const size_t middle = std::ranges::max_element(node_.inputs, {}, extent) - node_.inputs.begin();
    if (inputs_[middle] != TimeAxis{op.axis}) return whole_window();
    WindowAxis window;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (i != middle)
        (i < middle ? window.pad_before : window.pad_after) += extent(node_.inputs[i]);
    }
    const auto op_for = [join = node_.op](const Shape&, const WindowAxis& piece) {
      return piece.padded() ? join : nullptr;
    };
    return Locality{TimeAxis{op.axis}, window, 1, op_for, middle};
  }

  // The axis stays, takes in the next ones, or is cut into frames.
  Finding reshaping(const Reshape& op) const {
    const int64_t outer = movement::split_at(shape_, time_.axis).outer;
    const int64_t steps = time_.steps(shape_);
    const Shape& output = graph_[node_.output()].type.shape;
    for (int axis = 0; axis < std::ssize(output); ++axis) {
      const int64_t extent = output[axis];
      if (extent == 1 || movement::split_at(output, axis).outer != outer) continue;
      if (extent % steps != 0 && steps % extent != 0) break;
      const int64_t frame = std::max<int64_t>(steps / extent, 1);
      const TimeAxis time{axis, std::max<int64_t>(extent / steps, 1)};
      return Locality{time,
                      {.size = frame, .stride = frame},
                      1,
                      [=, from = time_](const Shape& input, const WindowAxis&) {
                        Reshape copy = op;
                        copy.shape = output;
                        copy.shape[axis] = from.steps(input) / frame * time.unit;
                        return make_op(std::move(copy));
                      }};
    }
    return Obstacle{"it merges the axis with those before it"};
  }

  // Each axis of the view must go along the lines, along time or within a step.
  Finding view(const StridedCopy& op) const {
    const int64_t steps = time_.steps(shape_);
    const int64_t step = movement::split_at(shape_, time_.axis).inner * time_.unit;
    const int64_t line = steps * step;
    std::optional<int> main;  // the axis along time that has the longest stride
    int64_t reach = 0;        // in steps, of all those
    RowRange within{op.start % step, op.start % step};
    for (int axis = 0; axis < std::ssize(op.shape); ++axis) {
      const int64_t stride = op.strides[axis];
      if (op.shape[axis] == 1 || stride % line == 0) continue;
      if (stride % step != 0) {
        (stride < 0 ? within.begin : within.end) += stride * (op.shape[axis] - 1);
        continue;
      }
      if (stride < 0) return Obstacle{"it reverses the axis"};
      reach += stride / step * (op.shape[axis] - 1);
      if (!main || stride > op.strides[*main]) main = axis;
    }
    const int64_t first = op.start % line / step;
    if (within.begin < 0 || within.end >= step || first + reach >= steps) return whole_window();
    const int64_t stride = main ? op.strides[*main] / step : 1;
    const WindowAxis window{.size = reach + 1 - (main ? stride * (op.shape[*main] - 1) : 0),
                            .stride = stride,
                            .pad_before = -first};
    return Locality{main ? std::optional(TimeAxis{*main}) : std::nullopt, window, 1,
                    [=, from = time_](const Shape& input, const WindowAxis& piece) {
                      const int64_t own_line = from.steps(input) * step;
                      StridedCopy copy = op;
                      copy.start = op.start / line * own_line + op.start % step;
                      for (int64_t& each : copy.strides)
                        each = each % line == 0 ? each / line * own_line : each;
                      if (main) copy.shape[*main] = piece.output_extent(from.steps(input));
                      return make_op(std::move(copy));
                    }};
  }

  const Graph& graph_;
  const Node& node_;
  const std::vector<std::optional<TimeAxis>>& inputs_;
  size_t first_;  // the first input that has time; the rest is of that one
  TimeAxis time_;
  const Shape& shape_;
  bool is_last_;
};

}  // namespace

Finding locality_of(const Graph& graph, const Node& node,
                    const std::vector<std::optional<TimeAxis>>& inputs) {
  return Examiner(graph, node, inputs).run();
}

}  // namespace thimble::stream
