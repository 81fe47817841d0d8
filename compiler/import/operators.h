#pragma once

#include <string>
#include <vector>

namespace thimble {

// The source operators that each importer maps, sorted, as their formats spell them.
std::vector<std::string> tflite_operators();
std::vector<std::string> onnx_operators();

}  // namespace thimble
