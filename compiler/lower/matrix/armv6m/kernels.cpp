#include "compiler/lower/registry.h"

namespace thimble {

KernelList armv6m_kernels() { return {}; }

}  // namespace thimble
