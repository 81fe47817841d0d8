#pragma once

#include <string_view>

#include "compiler/import/pt2/program.h"

namespace thimble::pt2 {

// Reads the pickled dict of tensors that torch 2.6 to 2.8 store. Nothing is executed: a call in the
// pickle is only recorded, and the few that rebuild a tensor are recognised by name.
StoredTensors parse_pickled_tensors(std::string_view pickle);

}  // namespace thimble::pt2
