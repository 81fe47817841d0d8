#pragma once

// What the descriptors of kernels that go through a tensor in order share.

#include <algorithm>
#include <array>
#include <numeric>

#include "compiler/lower/costs.h"
#include "compiler/lower/kernel.h"
#include "compiler/ops/support/window.h"

namespace thimble {

using machine::glue_cycles;
using machine::Operations;

// Of C++ that does this much, so many times.
inline double cycles_of(const Layer& layer, int64_t times, const Operations& each) {
  return static_cast<double>(times) * compiled_cycles(layer.target, each);
}
inline double for_each_output(const Layer& layer, const Operations& each) {
  return cycles_of(layer, layer.output().elements(), each);
}
// Of calls that have this count between them, if its time rises evenly with that.
inline double cycles_of(const Routine& routine, int64_t calls, int64_t count) {
  return calls * routine.cycles(1) + (count - calls) * (routine.cycles(2) - routine.cycles(1));
}

using SetLowering = std::function<Lowering(const Layer&, InstructionSet)>;

// The kernel "dsp.x", say, of a lowering that serves several instruction sets.
inline KernelDescriptor on_set(InstructionSet set, const std::string& x,
                               std::vector<std::string> ops, std::string accepts,
                               const SetLowering& lower, bool takes_float = false) {
  const std::array prefixes{"scalar.", "armv6m.", "dsp.", "helium."};
  const auto bound = [=](const Layer& layer) { return lower(layer, set); };
  return {prefixes[static_cast<size_t>(set)] + x,
          std::move(ops),
          set,
          std::move(accepts),
          bound,
          takes_float};
}

inline Value null_pointer() { return Expression{"nullptr"}; }

// In elements.
inline int64_t row_size(const TensorType& type) {
  return type.elements() / std::max<int64_t>(row_count(type.shape), 1);
}

inline int32_t zero_point_or_zero(const TensorType& type) {
  return type.is_quantized() ? type.zero_point() : 0;
}

// How the portable kernels' structs for one axis of a window start.
inline Fields axis_fields(const WindowAxis& axis, int64_t input, int64_t output) {
  return {{"input", input},        {"output", output},          {"size", axis.size},
          {"stride", axis.stride}, {"dilation", axis.dilation}, {"pad", axis.pad_before}};
}

// How many taps of an output position's window lie before that place of the input.
inline int64_t taps_before(const WindowAxis& axis, int64_t position, int64_t place) {
  return std::clamp<int64_t>(ceil_div(place - axis.tap(position, 0), axis.dilation), 0, axis.size);
}
// For each output position, how many taps of its window are not padding.
inline std::vector<int64_t> taps_inside(const WindowAxis& axis, int64_t input, int64_t output) {
  std::vector<int64_t> taps;
  for (int64_t i = 0; i < output; ++i)
    taps.push_back(taps_before(axis, i, input) - taps_before(axis, i, 0));
  return taps;
}
inline int64_t sum_of(const std::vector<int64_t>& values) {
  return std::reduce(values.begin(), values.end());
}

// Whether each input with as many bytes as the output is read just where the output is written,
// and not broadcast from another type.
inline bool reads_where_it_writes(const Layer& layer) {
  return std::ranges::all_of(layer.node.inputs, [&](TensorId id) {
    const TensorType& input = layer.graph[id].type;
    return layer.graph[id].constant || input.bytes() != layer.output().bytes() ||
           input.elements() == layer.output().elements();
  });
}

// A kernel that reads each element, or each line, before it writes the same one of its output.
inline Kernel in_order(const Layer& layer, Kernel kernel) {
  kernel.rows = RowMode::Output;
  kernel.rows_per_pass = 1;
  kernel.in_place = reads_where_it_writes(layer);
  return kernel;
}

}  // namespace thimble
