#include "compiler/lower/registry.h"

namespace thimble {

KernelList recurrent_kernels() { return {}; }

}  // namespace thimble
