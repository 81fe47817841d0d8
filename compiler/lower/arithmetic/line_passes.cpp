#include "compiler/lower/arithmetic/line_passes.h"

namespace thimble::arithmetic {

int64_t affordable_batch(const Layer& layer, int64_t wanted, int words) {
  const int64_t lines = std::min(wanted, layer.scratch_budget / 4 / words);
  return std::max<int64_t>(lines / lanes::kRunsAtOnce, 1) * lanes::kRunsAtOnce;
}

KernelList heeding_budget(KernelList list) {
  for (KernelDescriptor& descriptor : list)
    descriptor.heeds_budget = descriptor.set != InstructionSet::Portable;
  return list;
}

LinePasses::LinePasses(const Layer& layer, InstructionSet set, std::vector<lanes::Stream> others,
                       int64_t lines_together, int words)
    : layer_(layer),
      set_(set),
      depth_(layer.input().shape.back()),
      lines_(layer.input().elements() / depth_),
      together_(lines_together),
      words_(words) {
  // Enough lines that the calls cost little beside the elements, in about 512 bytes. Short ones
  // get at least as many as a vector load can still reach the third word of.
  constexpr int64_t kShortLine = 16, kFewestElements = 384;
  const int64_t wanted = std::max<int64_t>(
      128 / words, depth_ < kShortLine ? std::clamp<int64_t>(kFewestElements / depth_, 60, 96) : 0);
  batch_ = std::min(affordable_batch(layer, wanted, words), together_);
  // A Transformer repeats its layers, and equal routines are emitted once.
  const auto is_alike = [&](const Node& other) {
    return other.op->name() == layer.node.op->name() &&
           layer.graph[other.output()].type.shape == layer.output().shape;
  };
  const int64_t sharers = std::max<int64_t>(std::ranges::count_if(layer.graph.nodes, is_alike), 1);
  others.insert(
      others.begin(),
      {{layer.input().dtype, depth_}, {layer.output().dtype, depth_}, {DType::Int32, 1, false}});
  shape_ = {.type = "Pass",
            .streams = others,
            .other_arguments = kSecond + 1 - static_cast<int>(others.size()),
            .length = depth_,
            .count = batch_,
            .elements = sharers * lines_ * depth_,
            .interleaves = is_short_run(depth_)};
}

void LinePasses::add(const std::string& name, const lanes::LoopShape& shape,
                     const lanes::Body& body) {
  routines_.push_back(write_loop(layer_, set_, shape, body));
  routines_.back().name = name;
}

void LinePasses::add_over_elements(const std::string& name, const lanes::Body& body,
                                   int lane_bits) {
  lanes::LoopShape shape = shape_;
  shape.lane_bits = lane_bits;
  add(name, shape, body);
}

void LinePasses::add_over_lines(const std::string& name, const lanes::Body& body) {
  lanes::LoopShape shape = shape_;
  shape.streams[kTotals].steps = true;
  shape.length = 0;
  shape.elements /= depth_;
  add(name, shape, body);
}

Kernel LinePasses::kernel(Value first, Value second) const {
  const auto call_cycles = [&](int64_t lines) {
    const int64_t whole_batches = lines / batch_;
    double total = cycles_of(layer_, 1, cost::kKernelCall);
    for (const Routine& routine : routines_) {
      total += whole_batches * routine.cycles(batch_) +
               (lines % batch_ == 0 ? 0 : routine.cycles(lines % batch_)) +
               cycles_of(layer_, ceil_div(lines, batch_), cost::kLinePass);
    }
    return total;
  };
  Fields routines;
  for (const Routine& routine : routines_) routines.push_back({"", routine});
  const int64_t rows = layer_.node.op->row_window(layer_.graph.types(layer_.node.inputs), 0)
                           ? row_count(layer_.output().shape)
                           : 1;
  const int64_t calls = lines_ / together_;
  Kernel kernel{.header = "lanes/lines.h",
                .function = "lanes::lines",
                .params_type = fmt::format("lanes::Lines<{}>", routines.size()),
                .params = {{"lines", lines_ / rows},
                           {"passes", Fields{{"batch", batch_},
                                             {"depth", depth_},
                                             {"first", std::move(first)},
                                             {"second", std::move(second)},
                                             {"routines", routines}}}},
                .scratch_bytes = 4 * words_ * batch_,
                .cycles = calls * call_cycles(together_)};
  kernel.cycles_per_call = std::max(call_cycles(lines_ / rows) - kernel.cycles / rows,
                                    cycles_of(layer_, 1, cost::kKernelCall));
  return by_runs(in_order(layer_, kernel), set_, shape_, lines_ / rows);
}

}  // namespace thimble::arithmetic
