#include "compiler/lower/matrix/phases.h"

#include <numeric>
#include <vector>

namespace thimble {
namespace {

constexpr int64_t kNoTap = PhaseShape::kNoTap;

struct AxisPhase {
  WindowAxis axis;
  int64_t outputs = 0;
  // Of the transposed window. Outputs that meet none get one kNoTap, whose weights are zero.
  std::vector<int64_t> taps;
};

AxisPhase axis_phase(const WindowAxis& axis, int64_t inputs, int64_t outputs, int64_t remainder) {
  AxisPhase phase{.outputs = ceil_div(outputs - remainder, axis.stride)};
  for (int64_t k = axis.size; k-- > 0;) {
    const int64_t spread = remainder + axis.pad_before - k * axis.dilation;
    if (spread % axis.stride != 0) continue;
    if (phase.taps.empty()) phase.axis.pad_before = -spread / axis.stride;
    phase.taps.push_back(k);
  }
  if (phase.taps.empty()) phase.taps.push_back(kNoTap);
  phase.axis.size = std::ssize(phase.taps);
  if (phase.axis.size > 1)
    phase.axis.dilation = axis.dilation / std::gcd(axis.dilation, axis.stride);
  phase.axis.pad_after = phase.axis.tap(phase.outputs - 1, phase.axis.size - 1) - (inputs - 1);
  return phase;
}

}  // namespace

PhaseShape::PhaseShape(const ConvShape& transposed, int64_t row, int64_t column)
    : ConvShape(transposed) {
  const auto& [y, x] = transposed.window;
  const AxisPhase down = axis_phase(y, input_height, output_height, row);
  const AxisPhase across = axis_phase(x, input_width, output_width, column);
  window = {down.axis, across.axis};
  output_height = down.outputs;
  output_width = across.outputs;
  for (const int64_t ky : down.taps) {
    for (const int64_t kx : across.taps)
      taps.push_back(ky == kNoTap || kx == kNoTap ? kNoTap : ky * x.size + kx);
  }
}

Convolution phase_of(const Convolution& transposed, int64_t row, int64_t column) {
  const PhaseShape shape(transposed, row, column);
  const int64_t inputs = transposed.input_channels / transposed.groups;
  std::vector<int8_t> weights;
  for (int64_t channel = 0; channel < transposed.output_channels; ++channel) {
    const std::span<const int8_t> filter = transposed.filter(channel);
    for (const int64_t tap : shape.taps) {
      for (int64_t c = 0; c < inputs; ++c)
        weights.push_back(tap == kNoTap ? int8_t{0} : filter[tap * inputs + c]);
    }
  }
  Convolution phase = transposed;
  static_cast<ConvShape&>(phase) = shape;
  phase.weights = table(weights);
  return phase;
}

}  // namespace thimble
