#pragma once

#include "compiler/import/pt2/program.h"
#include "compiler/import/pt2/symbols.h"

namespace thimble::pt2 {

// Tracing follows the example's way through `if x.shape[1] % 2 == 0`, and records the condition as
// a guard. Refuses sizes that break one. Guards on a size of 1, which the tracer assumes away, and
// guards on anything but sizes are passed over.
void check_guards(const SourceProgram& program, const Symbols& symbols);

}  // namespace thimble::pt2
