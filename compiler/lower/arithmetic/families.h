#pragma once

// The kernels of each arithmetic operator, and what their descriptors share.

#include "compiler/lower/elementwise.h"

namespace thimble::arithmetic {

KernelList binary_kernels();
KernelList pointwise_kernels();
KernelList reduce_kernels();
KernelList pool_kernels();
KernelList resize_kernels();
KernelList softmax_kernels();
KernelList norm_kernels();

// A device struct that a kernel's parameters hold, and that decides what its loops do.
struct Policy {
  std::string type;
  Fields fields;
  double cycles = 0;  // an element
  std::string scope = "scalar";

  std::string qualified() const { return fmt::format("thimble::{}::{}", scope, type); }
  std::string inside(std::string_view params) const {
    return fmt::format("{}<{}>", params, qualified());
  }
};

using TunedLowering = Lowering (*)(const Layer&, InstructionSet);

// The portable kernel "scalar.x", then "dsp.x" and "helium.x", which share a lowering.
KernelList with_tuned(const KernelDescriptor& portable, const std::string& accepts,
                      TunedLowering lower);

inline double for_each_element(const TensorType& type, double cycles) {
  return cycles * static_cast<double>(type.elements());
}

// A kernel that reads each element, or each line, before it writes the same one of its output.
inline Kernel in_order(const Layer& layer, Kernel kernel) {
  kernel.rows = RowMode::Output;
  kernel.rows_per_pass = 1;
  kernel.in_place = reads_where_it_writes(layer);
  return kernel;
}

}  // namespace thimble::arithmetic
