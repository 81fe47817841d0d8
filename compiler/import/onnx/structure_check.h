#pragma once

#include <cstddef>
#include <span>

namespace thimble::onnx {

// A function's default attributes, which are newer than the library's classes.
inline constexpr int kDefaultsField = 11;

// Two bytes of a file can ask for a message of hundreds, so this adds up what the parser would
// need, and refuses too much. Damage is left for the parser to find.
void check_structure(std::span<const std::byte> file);

}  // namespace thimble::onnx
