#include "compiler/lower/registry.h"

namespace thimble {

KernelList movement_kernels() { return {}; }

}  // namespace thimble
