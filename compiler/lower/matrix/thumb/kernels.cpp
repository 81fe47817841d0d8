#include "compiler/lower/matrix/thumb/family.h"
#include "compiler/lower/registry.h"

namespace thimble {

KernelList thumb_kernels() {
  using namespace thumb;
  KernelList list;
  for (const bool is_dsp : {false, true}) {
    const std::string types = "int8, or int16 whose sums fit 32 bits";
    const Refusal failure{is_dsp ? "needs a 16-bit layer's sums and rescale to fit 32 bits"
                                 : "needs sums that fit 32 bits"};
    const auto add = [&](const char* name, std::vector<std::string> ops, std::string accepts,
                         bool heeds_budget, auto lower, auto... with) {
      list.push_back({.name = fmt::format("{}.{}", is_dsp ? "dsp" : "armv6m", name),
                      .ops = std::move(ops),
                      .set = is_dsp ? InstructionSet::Dsp : InstructionSet::Armv6M,
                      .accepts = std::move(accepts),
                      .lower = [=](const Layer& layer) { return lower(layer, with...); },
                      .heeds_budget = heeds_budget,
                      .takes_table = true});
    };
    const StripFamily strips =
        is_dsp ? StripFamily{"dsp/tile.h", "dsp::WideTile", dsp::write_strips, failure}
               : StripFamily{"armv6m/tile.h", "armv6m::PairTile", armv6m::write_pair_strips,
                             failure, true};
    const int64_t pixels = is_dsp ? dsp::kMostGroupPixels : armv6m::kMostGroupPixels;
    const auto rows = is_dsp ? dsp::pattern_writer : armv6m::row_writer;
    add("conv", {"conv2d", "linear"}, "any shape; " + types, true, lower_conv, strips);
    if (is_dsp) {
      add("planes", {"conv2d"},
          "depthwise with no multiplier, 4 channels or more and up to 64 taps; " + types +
              "; scratch to spare",
          true, dsp::lower_planes);
      add("triples", {"conv2d", "linear"},
          "no groups or dilation along a row; int8 whose sums fit 21 bits; scratch to spare", true,
          dsp::lower_triples);
      add("winograd", {"conv2d"},
          "3x3 or 3x1 with no stride, dilation or groups; a multiple of 4 inputs and of 2 outputs; "
          "int8; "
          "scratch to spare",
          true, dsp::lower_winograd);
    } else {
      add("matvec", {"conv2d", "linear"}, "linear or 1x1, a pixel at a time; " + types, false,
          lower_conv, StripFamily{"armv6m/strips.h", {}, armv6m::write_vector_strips, failure});
    }
    add("depthwise", {"conv2d"},
        "depthwise with any multiplier, up to 128 taps in 15 rows; " + types, true, lower_depthwise,
        pixels, rows);
    add("depthwise_1d", {"conv2d"}, "one-dimensional depthwise, up to 128 taps; " + types, true,
        lower_depthwise_1d, pixels, rows);
    add("transposed_conv", {"transposed_conv2d"}, "strides whose product is up to 64; " + types,
        true, lower_transposed_conv, strips);
    add("batch_matmul", {"batch_matmul"},
        is_dsp ? "any shape; int8, or int16 with a positive factor"
               : "a depth of up to 33,000; int8, or int16 with a factor below an eighth",
        false, lower_matmul, is_dsp ? dsp::kLinesAtOnce : armv6m::kLinesAtOnce,
        is_dsp ? dsp::write_lines : armv6m::write_lines);
  }
  return list;
}

}  // namespace thimble
