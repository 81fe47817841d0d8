#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/movement/lowerings.h"
#include "compiler/lower/registry.h"

namespace thimble {

KernelList movement_kernels() {
  using enum InstructionSet;
  using namespace movement;
  KernelList kernels{
      {"scalar.compare", {"compare"}, Portable, "any type and broadcast", lower_compare, true},
      {"scalar.check_indices", {"check_indices"}, Portable, "any", lower_index_check},
      {"scalar.where", {"where"}, Portable, "any type and broadcast", lower_where, true}};
  std::ranges::move(arithmetic::on_lanes("compare", {"compare"}, "any broadcast; all but floats",
                                         lower_tuned_compare),
                    std::back_inserter(kernels));
  std::ranges::move(
      arithmetic::on_lanes("where", {"where"}, "any type and broadcast", lower_tuned_where, true),
      std::back_inserter(kernels));
  for (const InstructionSet set : {Portable, Armv6M, Dsp, Helium}) {
    kernels.push_back(on_set(set, "copy", {"strided_copy", "transpose", "concat", "splice", "pad"},
                             "any type, rank and mode", lower_moves, true));
    kernels.push_back(
        on_set(set, "index", {"strided_update", "gather", "scatter"},
               set == Portable ? "any type and rank" : "any type and rank; whole slices",
               lower_indexed, true));
  }
  return kernels;
}

}  // namespace thimble
