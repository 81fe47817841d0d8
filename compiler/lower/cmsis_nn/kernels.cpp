#include "compiler/lower/cmsis_nn/kernels.h"

#include "compiler/lower/cmsis_nn/descriptors.h"

namespace thimble {

KernelList cmsis_nn_kernels() {
  KernelList list;
  for (const auto& family : {cmsis::weighted_kernels, cmsis::matmul_kernels,
                             cmsis::movement_kernels, cmsis::arithmetic_kernels}) {
    std::ranges::move(family(), std::back_inserter(list));
  }
  return list;
}

}  // namespace thimble
