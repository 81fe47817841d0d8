#include "compiler/lower/attention/work.h"
#include "compiler/lower/elementwise.h"
#include "compiler/lower/registry.h"

namespace thimble {

KernelList attention_kernels() {
  using enum InstructionSet;
  using namespace attention;
  KernelList kernels{
      {"scalar.embedding", {"embedding"}, Portable, "int8, int16 or float", lower_embedding, true},
      on_set(Portable, "rotary", {"rotary"}, "int8, int16 or float", lower_rotary, true),
      on_set(Helium, "rotary", {"rotary"}, "int8 or int16; one angle a pair", lower_rotary)};
  for (const InstructionSet set : {Portable, Armv6M, Dsp, Helium}) {
    const std::string types = set == Portable ? "int8, int16 or float" : "int8 or int16";
    kernels.push_back(on_set(set, "attention", {"attention"}, "any mask and layout; " + types,
                             lower_attention, set == Portable));
    kernels.back().heeds_budget = set != Portable;
    kernels.push_back(
        on_set(set, "unembedding", {"unembedding"}, types, lower_unembedding, set == Portable));
  }
  return kernels;
}

}  // namespace thimble
