#pragma once

#include <string>
#include <vector>

namespace thimble {

// The source operators that each importer maps, sorted, as their formats spell them.
// A PyTorch name stands for all overloads, the in-place form and, of a view, the copying form.
std::vector<std::string> pt2_operators();
std::vector<std::string> tflite_operators();
std::vector<std::string> onnx_operators();

}  // namespace thimble
