#include <numeric>

#include "compiler/lower/matrix/helium/batch_matmul.h"
#include "compiler/lower/matrix/helium/convolutions.h"
#include "compiler/lower/registry.h"
#include "compiler/ops/transposed_conv2d.h"

namespace thimble::helium {
namespace {

using Method = Lowering (*)(const PlacedConvolution&);

// The outputs of a transposed convolution whose position leaves one remainder by the stride all
// meet the same taps, and so are those of an ordinary convolution.
struct Phase {
  Phase(const WindowAxis& axis, int64_t outputs, int64_t remainder)
      : count(ceil_div(outputs - remainder, axis.stride)) {
    for (int64_t k = axis.size - 1; k >= 0; --k) {
      if ((remainder + axis.pad_before - k * axis.dilation) % axis.stride == 0) taps.push_back(k);
    }
    if (taps.empty()) {
      taps = {kNoTap};
    } else {
      window.pad_before = (taps[0] * axis.dilation - remainder - axis.pad_before) / axis.stride;
    }
    window.size = std::ssize(taps);
    window.dilation = axis.dilation / std::gcd(axis.dilation, axis.stride);
    window.pad_after = 1;  // any that is needed
  }

  static constexpr int64_t kNoTap = -1;
  int64_t count;
  std::vector<int64_t> taps;
  WindowAxis window;
};

PlacedConvolution phase_of(const PlacedConvolution& whole, const Phase& y, const Phase& x) {
  PlacedConvolution conv = whole;
  conv.window = {y.window, x.window};
  conv.output_height = y.count;
  conv.output_width = x.count;
  conv.pixel_stride *= whole.window.x.stride;
  conv.row_stride *= whole.window.y.stride;
  const int64_t inputs = whole.input_channels / whole.groups;
  std::vector<int8_t> weights;
  for (int64_t channel = 0; channel < whole.output_channels; ++channel) {
    for (const int64_t ky : y.taps) {
      for (const int64_t kx : x.taps) {
        const bool counts = ky != Phase::kNoTap && kx != Phase::kNoTap;
        const int64_t first = (ky * whole.window.x.size + kx) * inputs;
        for (int64_t i = 0; i < inputs; ++i)
          weights.push_back(counts ? whole.filter(channel)[first + i] : int8_t{0});
      }
    }
  }
  conv.weights = table(weights);
  return conv;
}

Lowering by_phases(const PlacedConvolution& conv, Method method) {
  const auto& [y, x] = conv.window;
  constexpr int64_t kMostPhases = 256;
  if (y.stride * x.stride > kMostPhases) return Refusal{"needs a smaller stride"};
  Kernel whole{.header = "helium/transposed_conv2d.h", .scratch_bytes = 0, .cycles_per_call = 0};
  Fields phases;
  for (int64_t row = 0; row < std::min(y.stride, conv.output_height); ++row) {
    for (int64_t column = 0; column < std::min(x.stride, conv.output_width); ++column) {
      Lowering lowering =
          method(phase_of(conv, {y, conv.output_height, row}, {x, conv.output_width, column}));
      auto* kernel = std::get_if<Kernel>(&lowering);
      if (!kernel) return lowering;
      phases.push_back({"", Fields{{"row", row},
                                   {"offset", column * conv.pixel_stride},
                                   {"conv", std::move(kernel->params)}}});
      whole.params_type = fmt::format("helium::TransposedConv<thimble::{}, {}>",
                                      kernel->params_type, phases.size());
      whole.scratch_bytes = std::max(whole.scratch_bytes, kernel->scratch_bytes);
      whole.cycles += kernel->cycles + kernel->cycles_per_call;
      whole.cycles_per_call += kernel->cycles_per_call / static_cast<double>(y.stride) + 20;
    }
  }
  whole.params = {{"stride", y.stride}, {"output_row_bytes", conv.row_stride}, {"phases", phases}};
  return whole;
}

std::function<Lowering(const Layer&)> lower_by(Method method) {
  return [method](const Layer& layer) -> Lowering {
    const PlacedConvolution conv(layer);

    Lowering lowering = layer.node.as<TransposedConv2d>() ? by_phases(conv, method) : method(conv);
    if (auto* kernel = std::get_if<Kernel>(&lowering)) {
      kernel->function = "helium::convolve";
      kernel->rows = RowMode::Output;
      kernel->per_image = conv.per_image;
    }
    return lowering;
  };
}

}  // namespace
}  // namespace thimble::helium

namespace thimble {

KernelList helium_kernels() {
  return {
      {.name = "helium.direct",
       .ops = {"conv2d", "linear"},
       .set = InstructionSet::Helium,
       .accepts = "int8 or int16; linear, pointwise, undilated 1-D, or any other window that is "
                  "contiguous in the input",
       .lower = helium::lower_by(helium::direct_convolution)},
      {.name = "helium.conv",
       .ops = {"conv2d", "transposed_conv2d"},
       .set = InstructionSet::Helium,
       .accepts = "int8 or int16; any shape",
       .lower = helium::lower_by(helium::staged_convolution)},
      {.name = "helium.depthwise",
       .ops = {"conv2d", "transposed_conv2d"},
       .set = InstructionSet::Helium,
       .accepts = "int8 or int16; a depth multiplier of 1, 2 or 4; windows up to about 11x11",
       .lower = helium::lower_by(helium::depthwise_convolution)},
      {.name = "helium.batch_matmul",
       .ops = {"batch_matmul"},
       .set = InstructionSet::Helium,
       .accepts = "int8 or int16; either orientation",
       .lower = helium::lower_batch_matmul},
  };
}

}  // namespace thimble
