#include "compiler/lower/registry.h"

namespace thimble {

KernelList dsp_kernels() { return {}; }

}  // namespace thimble
