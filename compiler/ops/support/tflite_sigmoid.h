#pragma once

// TFLite Micro's 16-bit sigmoid and tanh. Both take 3 * x with 12 fraction bits, interpolate in
// one table, and give 15 fraction bits.

#include <cstdint>
#include <vector>

namespace thimble::tflite_sigmoid {

// 2^16 * sigmoid(i / 24), for i below 256.
const std::vector<int32_t>& table();

int32_t sigmoid(int32_t tripled);
int32_t tanh(int32_t tripled);

}  // namespace thimble::tflite_sigmoid
