#include "compiler/lower/registry.h"
#include "compiler/lower/signal/lowerings.h"

namespace thimble {

KernelList signal_kernels() {
  using enum InstructionSet;
  KernelList list = {
      {"scalar.angle", {"angle"}, Portable, "int8, int16 or float", lower_angle, true},
      {"scalar.signal",
       {"signal"},
       Portable,
       "each step of TFLite Micro's audio front end",
       lower_signal},
  };
  std::ranges::move(cumulative_sum_kernels(), std::back_inserter(list));
  return list;
}

}  // namespace thimble
