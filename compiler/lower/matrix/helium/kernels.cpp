#include <algorithm>
#include <functional>
#include <utility>

#include "compiler/lower/matrix/helium/lowerings.h"
#include "compiler/lower/matrix/phases.h"
#include "compiler/lower/registry.h"
#include "compiler/ops/transposed_conv2d.h"

namespace thimble::helium {
namespace {

using Method = Lowering (*)(const Layer&, const PlacedConvolution&, int variant);

Lowering by_phases(const Layer& layer, const PlacedConvolution& conv, Method method, int variant) {
  const auto& [y, x] = conv.window;
  if (y.stride * x.stride > kMostPhases) return too_many_phases();
  Kernel whole{.header = "helium/transposed_conv2d.h", .scratch_bytes = 0, .cycles_per_call = 0};
  Fields phases;
  for (int64_t row = 0; row < std::min(y.stride, conv.output_height); ++row) {
    for (int64_t column = 0; column < std::min(x.stride, conv.output_width); ++column) {
      Lowering lowering = method(
          layer,
          {phase_of(conv, row, column), x.stride * conv.pixel_stride, y.stride * conv.row_stride},
          variant);
      auto* kernel = std::get_if<Kernel>(&lowering);
      if (!kernel) return lowering;
      phases.push_back({"", Fields{{"row", row},
                                   {"offset", column * conv.pixel_stride},
                                   {"conv", std::move(kernel->params)}}});
      whole.params_type = fmt::format("helium::TransposedConv<thimble::{}, {}>",
                                      kernel->params_type, phases.size());
      whole.scratch_bytes = std::max(whole.scratch_bytes, kernel->scratch_bytes);
      whole.cycles += kernel->cycles + kernel->cycles_per_call;
      whole.stalls += kernel->stalls;
      whole.cycles_per_call += kernel->cycles_per_call / static_cast<double>(y.stride) + 20;
    }
  }
  whole.params = {{"stride", y.stride}, {"output_row_bytes", conv.row_stride}, {"phases", phases}};
  return whole;
}

// A table can clamp for nothing.
Convolution with_clamp_in_table(Convolution conv) {
  if (!conv.table) return conv;
  std::vector<int8_t> codes;
  for (int code = INT8_MIN; code <= INT8_MAX; ++code) {
    const int kept = std::clamp(code, conv.clamp.lowest, conv.clamp.highest);
    codes.push_back(conv.table->values<int8_t>()[kept - INT8_MIN]);
  }
  conv.table = table(codes);
  conv.clamp = {INT8_MIN, INT8_MAX};
  return conv;
}

std::function<Lowering(const Layer&)> lower_by(Method method, int64_t variants = 1) {
  return [=](const Layer& layer) -> Lowering {
    const Convolution plain = with_clamp_in_table(Convolution(layer));
    if (!plain.offsets_fit()) return offsets_too_far();
    const int64_t pixel_bytes = plain.output_channels * byte_size(plain.dtype);
    const PlacedConvolution conv{plain, pixel_bytes, plain.output_width * pixel_bytes};
    Lowering last = Refusal{};
    Lowering all = candidates(layer, variants, {}, [&](int variant) -> std::optional<Kernel> {
      last = layer.node.as<TransposedConv2d>() ? by_phases(layer, conv, method, variant)
                                               : method(layer, conv, variant);
      auto* kernel = std::get_if<Kernel>(&last);
      if (!kernel) return std::nullopt;
      kernel->function = "helium::convolve";
      kernel->rows = RowMode::Output;
      kernel->per_image = conv.per_image;
      return for_all_images(layer, std::move(*kernel));
    });
    return std::holds_alternative<Refusal>(all) ? last : all;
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
       .lower = helium::lower_by(helium::direct_convolution, helium::kGemmVariants),
       .heeds_budget = true,
       .takes_table = true},
      {.name = "helium.conv",
       .ops = {"conv2d", "transposed_conv2d"},
       .set = InstructionSet::Helium,
       .accepts = "int8 or int16; any shape, if transposed with strides whose product is up to 256",
       .lower = helium::lower_by(helium::staged_convolution, helium::kGemmVariants),
       .heeds_budget = true,
       .takes_table = true},
      {.name = "helium.depthwise",
       .ops = {"conv2d", "transposed_conv2d"},
       .set = InstructionSet::Helium,
       .accepts =
           "int8 or int16; a depth multiplier of 1, 2 or 4; windows up to 10x10, or 8x8 for int16",
       .lower = helium::lower_by(helium::depthwise_convolution, helium::kDepthwiseBlocks.size()),
       .heeds_budget = true},
      {.name = "helium.patches",
       .ops = {"conv2d"},
       .set = InstructionSet::Helium,
       .accepts = "int8 or int16; depthwise with any multiplier, or from one channel",
       .lower = helium::lower_by(helium::patch_convolution),
       .heeds_budget = true,
       .takes_table = true},
      {.name = "helium.batch_matmul",
       .ops = {"batch_matmul"},
       .set = InstructionSet::Helium,
       .accepts = "int8 or int16; up to 9,362 bytes in a row of b, unless it is transposed",
       .lower = helium::lower_batch_matmul,
       .heeds_budget = true},
  };
}

}  // namespace thimble
