#include "compiler/lower/matrix/thumb/reshape.h"

#include <numeric>
#include <utility>

namespace thimble::thumb {
namespace {

struct AxisPhase {
  WindowAxis axis;
  std::vector<int64_t> taps;  // of the transposed window; -1 for one of zeros
};

AxisPhase axis_phase(const WindowAxis& axis, int64_t remainder) {
  AxisPhase phase;
  for (int64_t k = axis.size; k-- > 0;) {
    const int64_t spread = remainder + axis.pad_before - k * axis.dilation;
    if (spread % axis.stride != 0) continue;
    if (phase.taps.empty()) phase.axis.pad_before = -spread / axis.stride;
    phase.taps.push_back(k);
  }
  if (phase.taps.empty()) phase.taps.push_back(-1);
  phase.axis.size = std::ssize(phase.taps);
  if (phase.axis.size > 1)
    phase.axis.dilation = axis.dilation / std::gcd(axis.dilation, axis.stride);
  return phase;
}

}  // namespace

bool is_column(const ConvShape& conv) {
  return conv.input_width == 1 && conv.output_width == 1 && conv.window.x.size == 1 &&
         !conv.window.x.padded();
}

Convolution as_row(Convolution conv) {
  conv.window = {WindowAxis{}, conv.window.y};
  std::swap(conv.input_height, conv.input_width);
  std::swap(conv.output_height, conv.output_width);
  return conv;
}

std::vector<Convolution> phases_of(const Convolution& transposed) {
  const Window& window = transposed.window;
  const int64_t inputs = transposed.input_channels / transposed.groups;
  std::vector<Convolution> phases;
  for (int64_t y = 0; y < window.y.stride; ++y) {
    for (int64_t x = 0; x < window.x.stride; ++x) {
      const AxisPhase down = axis_phase(window.y, y);
      const AxisPhase across = axis_phase(window.x, x);
      Convolution& phase = phases.emplace_back(transposed);
      phase.window = {down.axis, across.axis};
      phase.output_height = ceil_div(transposed.output_height - y, window.y.stride);
      phase.output_width = ceil_div(transposed.output_width - x, window.x.stride);
      std::vector<int8_t> weights;
      for (int64_t channel = 0; channel < transposed.output_channels; ++channel) {
        const std::span<const int8_t> filter = transposed.filter(channel);
        for (const int64_t ky : down.taps) {
          for (const int64_t kx : across.taps) {
            for (int64_t c = 0; c < inputs; ++c) {
              weights.push_back(ky < 0 || kx < 0 ? int8_t{0}
                                                 : filter[(ky * window.x.size + kx) * inputs + c]);
            }
          }
        }
      }
      phase.weights = table(weights);
    }
  }
  return phases;
}

}  // namespace thimble::thumb
