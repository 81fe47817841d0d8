#pragma once

#include <string>

#include "compiler/import/import.h"

namespace thimble {

// A model as its file has it: inputs, outputs, layers, MACs, weights, and what is unsupported.
std::string describe_model(const Imported& model);

}  // namespace thimble
