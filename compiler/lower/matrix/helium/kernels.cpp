#include "compiler/lower/registry.h"

namespace thimble {

KernelList helium_kernels() { return {}; }

}  // namespace thimble
