#include "compiler/lower/cmsis_nn/kernels.h"

namespace thimble {

KernelList cmsis_nn_kernels() { return {}; }

}  // namespace thimble
