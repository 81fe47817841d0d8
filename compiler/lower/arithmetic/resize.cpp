#include "compiler/ops/resize.h"

#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/arithmetic/sliding_blend.h"
#include "compiler/lower/movement/transfer.h"

namespace thimble::arithmetic {

ResizeAxis::ResizeAxis(const Layer& layer, int axis) {
  for (const Resize::Tap& tap : layer.op<Resize>().taps(layer.input().shape, axis)) {
    sources.push_back(static_cast<int32_t>(tap.lower));
    weights.push_back(static_cast<int16_t>(tap.integer_weight()));
    float_weights.push_back(tap.weight);
  }
}

namespace {

int64_t pixels_of(const TensorType& image) { return image.elements() / image.shape[3]; }

// Of copy_down, which has vectors with Helium.
double copy_cycles(const Layer& layer, int64_t bytes) {
  return layer.target.runs(InstructionSet::Helium)
             ? static_cast<double>(bytes) / 4
             : cycles_of(layer, bytes / 16, cost::kCopiedBytes);
}

Lowering lower_portable_resize(const Layer& layer) {
  const TensorType& output = layer.output();
  const ResizeAxis y(layer, 1);
  const ResizeAxis x(layer, 2);
  Kernel kernel{.header = "scalar/resize.h",
                .function = "scalar::resize_nearest",
                .params_type = "scalar::ResizeShape",
                .params = {{"input_width", layer.input().shape[2]},
                           {"output_width", output.shape[2]},
                           {"channels", output.shape[3]},
                           {"rows", table(y.sources)},
                           {"columns", table(x.sources)}},
                .rows = RowMode::Output,
                .per_image = true};
  if (layer.op<Resize>().kind == Resize::Kind::Nearest) {
    // Only the first of equal rows goes pixel by pixel.
    const int64_t rows = output.shape[0] * std::min(layer.input().shape[1], output.shape[1]);
    kernel.cycles = cycles_of(layer, rows * output.shape[2], cost::kResizedPixel) +
                    copy_cycles(layer, output.bytes());
    return kernel;
  }
  const bool floats = output.is_float();
  kernel.function = "scalar::resize_bilinear";
  kernel.params_type = fmt::format("scalar::Bilinear<{}>", floats ? "float" : "int16_t");
  kernel.params = {{"shape", kernel.params},
                   {"row_weights", floats ? table(y.float_weights) : table(y.weights)},
                   {"column_weights", floats ? table(x.float_weights) : table(x.weights)}};
  kernel.cycles =
      for_each_output(layer, output.dtype == DType::Int8 ? cost::kBlended8 : cost::kBlended16) +
      cycles_of(layer, pixels_of(output), cost::kResizedPixel);
  return kernel;
}

// The streams and the other argument of a lanes::ResizeRow.
enum ResizeArgument : uint8_t { kRow, kPixels, kColumns, kRowWeight };

// Each pixel is then blended with the next, which must exist: the last has the one before it as its
// source, with all the weight on itself.
void keep_next_inside(ResizeAxis& axis, int64_t extent) {
  for (size_t i = 0; extent > 1 && i < axis.sources.size(); ++i) {
    if (axis.sources[i] != extent - 1) continue;
    --axis.sources[i];
    axis.weights[i] = 1 << Resize::kWeightBits;
  }
}

void blend_pixels(Lanes& code, const Layer& layer) {
  constexpr int kBits = Resize::kWeightBits;
  constexpr lanes::Bounds kShare{0, 1 << kBits};
  const Shape& in = layer.input().shape;
  const int64_t right = in[2] > 1 ? in[3] : 0;
  const int64_t below = in[1] > 1 ? in[2] * in[3] : 0;
  const Lane down = lanes::argument(kRowWeight);
  const Lane across = code.within(code.load(kColumns, layer.output().shape[2]), kShare);
  const auto pair = [&](int64_t offset, Lane weight, Lane of_right, Lane sum) {
    sum = code(AddProduct, sum, code.load(kRow, offset), code(Subtract, weight, of_right));
    return code(AddProduct, sum, code.load(kRow, offset + right), of_right);
  };
  if (layer.output().dtype == DType::Int8) {
    const Lane lower = code(ShiftLeft, down, kBits);
    const Lane lower_right = code(Multiply, across, down);
    const Lane upper_right = code(Subtract, code(ShiftLeft, across, kBits), lower_right);
    const Lane sum = pair(0, code(Subtract, 1 << 2 * kBits, lower), upper_right, 0);
    return code.store(kPixels, code.divide(pair(below, lower, lower_right, sum), 2 * kBits));
  }
  // The sum has 36 bits. Its lowest ten matter only in telling a tie from what lies just past one.
  const Lane top = pair(0, 1 << kBits, across, 0);
  const Lane drop = code(Subtract, pair(below, 1 << kBits, across, 0), top);
  const Lane coarse =
      code(TopAdd, code(ShiftLeft, drop, 4), code(ShiftLeft, down, 28 - kBits), top);
  const Lane rest = code(LowBits, code(Multiply, drop, down), kBits);
  const Lane borrow = code(ShiftRight, code(Add, rest, code(ShiftRight, coarse, 31)), kBits);
  code.store(kPixels, code(ShiftRightRounding, code(Add, coarse, borrow), kBits));
}

Lowering lower_tuned_resize(const Layer& layer, InstructionSet set) {
  const TensorType& input = layer.input();
  const Shape& out = layer.output().shape;
  const int64_t channels = out[3];
  if (input.shape[1] >= 1 << 20) return Refusal{"needs fewer than 2^20 rows"};
  const bool blends = layer.op<Resize>().kind == Resize::Kind::Bilinear;
  ResizeAxis y(layer, 1);
  ResizeAxis x(layer, 2);
  if (blends) {
    keep_next_inside(y, input.shape[1]);
    keep_next_inside(x, input.shape[2]);
  }
  std::vector<int32_t> rows;
  std::vector<int32_t> columns;
  for (int64_t i = 0; i < out[1]; ++i)
    rows.push_back(y.sources[i] * 2048 + (blends ? y.weights[i] : 0));
  for (const int32_t source : x.sources) columns.push_back(static_cast<int32_t>(source * channels));
  if (blends) columns.insert(columns.end(), x.weights.begin(), x.weights.end());

  // Only the first of equal rows goes pixel by pixel.
  int64_t calls = 0;
  for (int64_t i = 0; i < out[1]; ++i)
    calls += blends || i == 0 || rows[i] != rows[i - 1] ? out[0] : 0;
  const lanes::LoopShape shape{
      .type = "ResizeRow",
      .streams = {{input.dtype}, {input.dtype, channels}, {DType::Int32, 1, false}},
      .other_arguments = 1,
      .length = channels,
      .count = out[2],
      .lane_bits = blends ? 32 : lanes::bits_of(input.dtype),
      .elements = calls * out[2] * channels,
      .interleaves = is_short_run(channels)};
  const auto any_columns = [&] {
    return write_loop(layer, set, shape, [&](Lanes& code) {
      code.start_at(kRow, code.load(kColumns));
      blends ? blend_pixels(code, layer) : code.store(kPixels, code.load(kRow));
    });
  };
  const int64_t copies = out[0] * out[1] - calls;
  const int64_t row_bytes = out[2] * channels * byte_size(input.dtype);
  const movement::Transfer copy = movement::plan_transfer(
      {.loops = {{copies == 0 ? 0 : row_bytes, {1, 1}}}, .offsets = {row_bytes}, .times = copies},
      layer.target, set);
  return candidates(layer, blends ? 2 : 1, {}, [&](int slides) -> std::optional<Kernel> {
    const std::optional<Routine> loop = slides ? sliding_blend(layer, set, y, x) : any_columns();
    if (!loop) return std::nullopt;
    return Kernel{.header = "lanes/resize.h",
                  .function = fmt::format("lanes::resize<{}>", !blends),
                  .params_type = "lanes::Resize",
                  .params = {{"input_row_size", input.shape[2] * channels},
                             {"output_row_size", out[2] * channels},
                             {"width", out[2]},
                             {"rows", table(rows)},
                             {"columns", slides ? null_pointer() : table(columns)},
                             {"loop", *loop},
                             {"copy", copy.fields}},
                  .rows = RowMode::Output,
                  .per_image = true,
                  .cycles = calls * loop->cycles(out[2]) + glue_cycles(layer.target, 22 * calls) +
                            copy.cycles};
  });
}

}  // namespace

KernelList resize_kernels() {
  return with_tuned("resize", {"resize"}, "nearest or bilinear; int8, int16 or float",
                    lower_portable_resize, "nearest or bilinear; int8 or int16",
                    lower_tuned_resize);
}

}  // namespace thimble::arithmetic
