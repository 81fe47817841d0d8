#pragma once

// The kernels of each arithmetic operator, and what their descriptors share.

#include "compiler/lower/arithmetic/lanes/loop.h"
#include "compiler/lower/elementwise.h"

namespace thimble::arithmetic {

using lanes::Lane;
using lanes::Lanes;
using lanes::write_loop;
using enum lanes::Operation;

KernelList binary_kernels();
KernelList gated_product_kernels();
KernelList pointwise_kernels();
KernelList convert_kernels();
KernelList reduce_kernels();
KernelList pool_kernels();
KernelList resize_kernels();
KernelList softmax_kernels();
KernelList norm_kernels();
KernelList log_power_kernels();

// A device struct that a kernel's parameters hold, and that decides what its loops do.
struct Policy {
  std::string type;
  Fields fields;
  double cycles = 0;  // in the whole layer

  std::string qualified() const { return fmt::format("thimble::scalar::{}", type); }
  std::string inside(std::string_view params) const {
    return fmt::format("{}<{}>", params, qualified());
  }
};

using PortableLowering = decltype(KernelDescriptor::lower);

// The kernels "armv6m.x", "dsp.x" and "helium.x" of a lowering that writes loops of lanes.
KernelList on_lanes(const std::string& x, const std::vector<std::string>& ops,
                    const std::string& accepts, const SetLowering& lower, bool takes_float = false);
// The portable kernel "scalar.x", which takes floats too, and then those, for int8 and int16. With
// `float_accepts`, "helium.float_x" brings `lower_tuned` the layers that run in float.
KernelList with_tuned(const std::string& x, const std::vector<std::string>& ops,
                      const std::string& accepts, const PortableLowering& lower,
                      const std::string& tuned_accepts, const SetLowering& lower_tuned,
                      const std::string& float_accepts = "");

// The largest magnitude of a sum of `count` codes, centred or not.
inline int64_t largest_sum(const TensorType& input, int64_t count) {
  return std::min<int64_t>(count, INT32_MAX) *
         (-lowest_value(input.dtype) + std::abs(input.zero_point()));
}

// Whether it can be faster to give each run a lane than to fill vectors from one.
inline bool is_short_run(int64_t length) { return length <= 20; }
// Of a kernel that goes through its rows in order, each being so many runs of such a loop.
Kernel by_runs(Kernel kernel, InstructionSet set, const lanes::LoopShape& shape, int64_t runs);

// What a lanes::Map that takes a row, or a few, is typically asked for. A row has `row` counts.
int64_t typical_count(const Layer& layer, int64_t row);
// Sets both estimates of a kernel whose calls each make one of such a routine.
Kernel priced_by_rows(const Layer& layer, const Routine& loop, int64_t row, Kernel kernel);
// Around a lanes::Map from the one input to the output. The shape needs no type or count.
Kernel unary_kernel(const Layer& layer, InstructionSet set, lanes::LoopShape shape, Value table,
                    const lanes::Body& body);

}  // namespace thimble::arithmetic
