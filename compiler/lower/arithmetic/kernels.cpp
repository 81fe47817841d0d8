#include "compiler/lower/registry.h"

namespace thimble {

KernelList arithmetic_kernels() { return {}; }

}  // namespace thimble
