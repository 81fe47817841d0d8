#include "compiler/ir/version.h"

namespace thimble {

std::string_view version() { return THIMBLE_VERSION; }

}  // namespace thimble
