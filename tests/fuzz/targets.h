#pragma once

#include <string>
#include <string_view>

#include "tests/fuzz/mutators.h"

namespace thimble::fuzz {

// A reader under test. Its inputs are ordinary files, so a finding can be given to `thimble` too.
struct Target {
  std::string_view name;
  // Any exception but a UserError is a finding.
  void (*read)(std::string_view contents);
  std::string (*mutate)(const std::string& contents, Mutation& mutation);
};

// The one that the environment variable FUZZ_TARGET names.
const Target& chosen_target();

// Whether the file was taken, rather than refused.
bool accepts(const Target& target, std::string_view contents);

}  // namespace thimble::fuzz
