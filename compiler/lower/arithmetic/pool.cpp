#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/arithmetic/reduction.h"
#include "compiler/ops/adaptive_pool2d.h"

namespace thimble::arithmetic {
namespace {

// Either kind of pool as a Pool2d: an adaptive one has the window of its largest bin.
struct Pooling {
  Pool2d op;
  std::string bins = "WindowBins";
  Fields shape;

  explicit Pooling(const Layer& layer) {
    const auto* adaptive = layer.node.as<AdaptivePool2d>();
    if (adaptive) {
      op.kind = adaptive->kind;
      bins = "AdaptiveBins";
    } else {
      op = layer.op<Pool2d>();
    }
    for (const int axis : {1, 2}) {
      const int64_t input = layer.input().shape[axis];
      const int64_t output = layer.output().shape[axis];
      WindowAxis& window = axis == 1 ? op.window.y : op.window.x;
      Fields fields{{"input", input}, {"output", output}};
      if (adaptive) {
        std::vector<int32_t> ranges;
        for (int64_t i = 0; i < output; ++i) {
          const RowRange bin = AdaptivePool2d::bin(i, input, output);
          ranges.insert(ranges.end(),
                        {static_cast<int32_t>(bin.begin), static_cast<int32_t>(bin.size())});
          window.size = std::max(window.size, bin.size());
        }
        fields.push_back({"ranges", table(ranges)});
      } else {
        const int64_t counted_end = input + window.pad_after - op.overhang[axis - 1];
        fields.insert(fields.end(), {{"size", window.size},
                                     {"stride", window.stride},
                                     {"dilation", window.dilation},
                                     {"pad", window.pad_before},
                                     {"counted_end", op.count_padding ? counted_end : 0}});
      }
      shape.push_back({axis == 1 ? "y" : "x", fields});
    }
    shape.push_back({"channels", layer.input().shape[3]});
  }

  bool averages() const { return op.kind == Pool2d::Kind::Average; }
  int64_t largest_count() const { return std::max(op.window.taps(), op.divisor.value_or(0)); }

  Fields averaging(const TensorType& input) const {
    return {{"fixed_divisor", op.divisor.value_or(0)},
            {"zero_point", input.is_float() ? 0 : input.zero_point()}};
  }
};

Lowering lower_portable_pool(const Layer& layer) {
  const Pooling pool(layer);
  const TensorType& input = layer.input();
  Policy pixel;
  if (input.is_float()) {
    pixel = {pool.averages() ? "FloatAveragePixel" : "MaxPixel<float>",
             {{"lowest", pool.op.clamp.min}, {"highest", pool.op.clamp.max}}};
  } else {
    if (pool.averages() && largest_sum(input, pool.largest_count()) > INT32_MAX) {
      return Refusal{fmt::format("a sum of {} {} values can overflow 32 bits", pool.largest_count(),
                                 to_string(input.dtype))};
    }
    const CodeRange clamp = pool.op.clamp.codes(layer.output());
    const bool multiplies = averages_by_product(input, pool.largest_count());
    pixel = {pool.averages() ? fmt::format("AveragePixel<{}>", multiplies) : "MaxPixel<int32_t>",
             {{"lowest", clamp.lowest}, {"highest", clamp.highest}}};
  }
  if (pool.averages())
    pixel.fields.insert(pixel.fields.begin(), {"averaging", pool.averaging(input)});
  return Kernel{
      .header = "scalar/pool.h",
      .function = "scalar::pool",
      .params_type =
          fmt::format("scalar::Pool<thimble::scalar::{}, {}>", pool.bins, pixel.qualified()),
      .params = {{"shape", pool.shape}, {"pixel", pixel.fields}},
      .rows = RowMode::Output,
      .per_image = true,
      .rows_per_pass = 1,
      .cycles =
          for_each_element(layer.output(), 55 + 10 * static_cast<double>(pool.op.window.taps())),
  };
}

}  // namespace

KernelList pool_kernels() {
  return {{.name = "scalar.pool",
           .ops = {"pool2d", "adaptive_pool2d"},
           .accepts = "any window; int8, int16 or float",
           .lower = lower_portable_pool,
           .takes_float = true}};
}

}  // namespace thimble::arithmetic
