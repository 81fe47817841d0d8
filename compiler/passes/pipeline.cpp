#include "compiler/passes/pipeline.h"

namespace thimble {

std::vector<Pass> simplify_passes(const PassOptions& /*options*/) { return {}; }

std::vector<Pass> integer_passes(const PassOptions& /*options*/) { return {}; }

}  // namespace thimble
