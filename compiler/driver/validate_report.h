#pragma once

#include <string>

#include "compiler/driver/validate.h"

namespace thimble {

std::string validation_text(const Validation& validation, const std::string& target);
// A ratio with no noise at all is null.
std::string validation_json(const Validation& validation, const std::string& target);

// What --min-sqnr chose and what that costs; empty if it was not asked for.
std::string describe_widening(const Compilation& compilation, const CompileOptions& options);

}  // namespace thimble
