#include "compiler/lower/movement/lowerings.h"
#include "compiler/lower/registry.h"

namespace thimble {

KernelList movement_kernels() {
  using enum InstructionSet;
  KernelList kernels{
      {.name = "scalar.compare",
       .ops = {"compare"},
       .accepts = "any type and broadcast",
       .lower = movement::lower_compare,
       .takes_float = true},
      {.name = "scalar.where",
       .ops = {"where"},
       .accepts = "any type and broadcast",
       .lower = movement::lower_where,
       .takes_float = true},
      {.name = "scalar.convert",
       .ops = {"cast", "convert"},
       .accepts = "any two types",
       .lower = movement::lower_conversion,
       .takes_float = true},
  };
  const std::pair<InstructionSet, std::string> families[] = {
      {Portable, "scalar"}, {Armv6M, "armv6m"}, {Dsp, "dsp"}, {Helium, "helium"}};
  for (const auto& [set, family] : families) {
    const auto on_this_set = [set = set](auto lower) {
      return [=](const Layer& layer) { return lower(layer, set); };
    };
    kernels.push_back({.name = family + ".copy",
                       .ops = {"strided_copy", "transpose", "concat", "pad"},
                       .set = set,
                       .accepts = "any type, rank and mode",
                       .lower = on_this_set(movement::lower_moves),
                       .takes_float = true});
    kernels.push_back(
        {.name = family + ".index",
         .ops = {"strided_update", "gather", "scatter"},
         .set = set,
         .accepts = set == Portable ? "any type and rank" : "any type and rank; whole slices",
         .lower = on_this_set(movement::lower_indexed),
         .takes_float = true});
    if (set < Dsp) continue;
    kernels.push_back({.name = family + ".convert",
                       .ops = {"cast", "convert"},
                       .set = set,
                       .accepts = "between int8 and int16 codes",
                       .lower = on_this_set(movement::lower_tuned_rescale)});
  }
  return kernels;
}

}  // namespace thimble
