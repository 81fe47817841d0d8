#pragma once

#include <cstdint>
#include <string_view>

#include "compiler/lower/assembly.h"

// Constants for routines that are written for Armv6-M and Thumb-2 alike. Unlike those of
// lower/immediates.h, these may change the flags.
namespace thimble::movement {

// Without Thumb-2, `target` is a low register.
void load_constant(Assembly& a, std::string_view target, int64_t value, bool thumb2 = true);

bool is_add_immediate(int64_t value, bool thumb2 = true);

// Uses `spare` if the value is no immediate.
void add_constant(Assembly& a, std::string_view target, int64_t value, std::string_view spare,
                  bool thumb2 = true);

}  // namespace thimble::movement
