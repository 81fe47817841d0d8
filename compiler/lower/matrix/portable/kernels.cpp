#include "compiler/lower/registry.h"

namespace thimble {

KernelList portable_kernels() { return {}; }

}  // namespace thimble
