#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/registry.h"

namespace thimble {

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
