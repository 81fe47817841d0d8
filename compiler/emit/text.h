#pragma once

// Spelling values, and users' names, as C.

#include <string>
#include <string_view>

namespace thimble {

// Refuses a --name that cannot prefix C identifiers and file names.
void check_model_name(std::string_view name);

// Printable ASCII that can neither end a // comment nor continue it on the next line.
std::string comment_text(std::string_view text);

std::string float_literal(float value);

// The first line of each generated source file, without its comment marker.
std::string generated_notice(std::string_view target);

}  // namespace thimble
