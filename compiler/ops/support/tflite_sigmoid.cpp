#include "compiler/ops/support/tflite_sigmoid.h"

#include <cmath>
#include <cstdlib>

namespace thimble::tflite_sigmoid {
namespace {

constexpr int kLast = 255;

// With `bits` more fraction bits than the table, and as many in `position`.
int32_t interpolate(int32_t position, int bits, int32_t beyond) {
  const int32_t index = position >> bits;
  if (index >= kLast) return beyond;
  const int32_t low = table()[index];
  return (low << bits) + (position - (index << bits)) * (table()[index + 1] - low);
}

}  // namespace

const std::vector<int32_t>& table() {
  static const std::vector<int32_t> kTable = [] {
    const auto exact = [](double i) { return 0x1p16 / (1 + std::exp(-i / 24)); };
    std::vector<int32_t> entries;
    for (int i = 0; i < kLast; ++i) {
      // Each entry takes on half of the error that interpolation makes midway to the next.
      const double sag = exact(i + 0.5) - (exact(i) + exact(i + 1)) / 2;
      entries.push_back(static_cast<int32_t>(std::round(exact(i) + sag / 2)));
    }
    entries.push_back(UINT16_MAX);
    return entries;
  }();
  return kTable;
}

int32_t sigmoid(int32_t tripled) {
  const int32_t upper = (interpolate(std::abs(tripled), 9, INT16_MAX << 10) + 512) >> 10;
  return tripled >= 0 ? upper : (1 << 15) - upper;
}

int32_t tanh(int32_t tripled) {
  const int32_t upper = (interpolate(std::abs(tripled), 8, UINT16_MAX << 8) + 128) >> 8;
  return tripled >= 0 ? upper - (1 << 15) : (1 << 15) - upper;
}

}  // namespace thimble::tflite_sigmoid
