#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/registry.h"

namespace thimble {

namespace {

bool has_narrow_codes(const Layer& layer) {
  const auto is_wide = [](const TensorType& type) {
    return type.is_quantized() && byte_size(type.dtype) > 2;
  };
  return layer.output().is_quantized() && !is_wide(layer.output()) &&
         std::ranges::none_of(layer.graph.types(layer.node.inputs), is_wide);
}

}  // namespace

KernelList arithmetic::with_tuned(const KernelDescriptor& portable, const std::string& accepts,
                                  TunedLowering lower) {
  const std::string stem = portable.name.substr(portable.name.find('.'));
  KernelList list{portable};
  for (const InstructionSet set : {InstructionSet::Dsp, InstructionSet::Helium}) {
    list.push_back({.name = (set == InstructionSet::Dsp ? "dsp" : "helium") + stem,
                    .ops = portable.ops,
                    .set = set,
                    .accepts = accepts,
                    .lower = [=](const Layer& layer) -> Lowering {
                      if (!has_narrow_codes(layer)) return Refusal{"needs int8 or int16 codes"};
                      return lower(layer, set);
                    }});
  }
  return list;
}

KernelList arithmetic_kernels() {
  using namespace arithmetic;
  KernelList all;
  for (const KernelList& family :
       {binary_kernels(), pointwise_kernels(), reduce_kernels(), pool_kernels(), resize_kernels(),
        softmax_kernels(), norm_kernels()}) {
    all.insert(all.end(), family.begin(), family.end());
  }
  for (KernelDescriptor& descriptor : all) {
    descriptor.lower = [lower = descriptor.lower](const Layer& layer) -> Lowering {
      if (layer.output().elements() == 0) return Refusal{"its output is empty"};
      return lower(layer);
    };
  }
  return all;
}

}  // namespace thimble
