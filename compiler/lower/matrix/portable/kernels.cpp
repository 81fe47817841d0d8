// The matrix kernels that take every shape and type, so that what compiles, runs.

#include "compiler/lower/elementwise.h"
#include "compiler/lower/fields.h"
#include "compiler/lower/matrix/convolution.h"
#include "compiler/lower/matrix/matmul.h"
#include "compiler/lower/registry.h"
#include "compiler/ops/batch_matmul.h"
#include "compiler/ops/support/four_bits.h"
#include "compiler/ops/transposed_conv2d.h"

namespace thimble {
namespace {

double portable_cycles(const Layer& layer, int64_t products, const Operations& of_16_bits) {
  const auto by_type = [&](const Operations& narrow, const Operations& wide,
                           const Operations& real) {
    return layer.output().is_float() ? real : layer.output().dtype == DType::Int16 ? wide : narrow;
  };
  return cycles_of(layer, products, by_type(cost::kProduct8, of_16_bits, cost::kFloatProduct)) +
         for_each_output(layer, by_type(cost::kOutput8, cost::kOutput16, cost::kFloatOutput));
}

// Of a Convolution or a Matmul.
Fields integer_finish(const auto& product, const std::vector<int64_t>& bias,
                      const std::vector<Multiplier>& multipliers,
                      const std::optional<Array>& results) {
  const bool wide = product.dtype == DType::Int16;
  std::vector<int32_t> mantissas;
  std::vector<int8_t> exponents;
  for (const Multiplier& multiplier : multipliers) {
    mantissas.push_back(wide ? multiplier.short_mantissa() : multiplier.mantissa);
    exponents.push_back(static_cast<int8_t>(multiplier.exponent));
  }
  return {{"bias", wide ? table(bias) : table(std::vector<int32_t>(bias.begin(), bias.end()))},
          {"mantissas", table(mantissas)},
          {"exponents", table(exponents)},
          {"output", output_stage_fields(product.output_zero_point, product.clamp)},
          {"table", results ? Value(*results) : null_pointer()}};
}

Fields float_finish(const Array& bias, float factor, const Clamp& clamp) {
  return {{"bias", bias}, {"factor", factor}, {"lowest", clamp.min}, {"highest", clamp.max}};
}

Lowering lower_convolution(const Layer& layer) {
  const ConvShape conv(layer);
  const bool transposed = layer.node.as<TransposedConv2d>() != nullptr;
  Fields finish;
  if (layer.output().is_float()) {
    if (!layer.constant(2)) return Refusal{"needs a constant bias"};
    finish = float_finish(to_float(*layer.constant(2)), 1, conv.activation);
  } else {
    const Convolution quantized(layer);
    finish = integer_finish(quantized, quantized.bias, quantized.multipliers, quantized.table);
  }
  const std::string_view type = c_type(layer.output().dtype);
  const int64_t outputs = layer.output().elements();
  const int64_t run = std::max<int64_t>(conv.input_channels / conv.groups, 1);
  const int64_t inside = sum_of(taps_inside(conv.window.y, conv.input_height, conv.output_height)) *
                         sum_of(taps_inside(conv.window.x, conv.input_width, conv.output_width));
  const int64_t taps = transposed ? layer.graph.macs(layer.node) / run
                                  : outputs / std::max<int64_t>(conv.output_pixels(), 1) * inside;
  return Kernel{
      .header = "scalar/conv2d.h",
      .function = fmt::format("scalar::conv2d<{}, {}>", type, transposed),
      .params_type = fmt::format("scalar::Conv2d<{}>", type),
      .params = {{"y", axis_fields(conv.window.y, conv.input_height, conv.output_height)},
                 {"x", axis_fields(conv.window.x, conv.input_width, conv.output_width)},
                 {"groups", conv.groups},
                 {"group_inputs", conv.input_channels / conv.groups},
                 {"group_outputs", conv.output_channels / conv.groups},
                 {"input_zero_point", zero_point_or_zero(layer.input())},
                 {"finish", finish}},
      .inputs = {0, 1},
      .rows = RowMode::Output,
      .per_image = conv.per_image,
      .rows_per_pass = 1,
      .cycles = portable_cycles(layer, taps * run, cost::kProduct16) +
                cycles_of(layer, outputs * conv.window.taps(), cost::kTapTest) +
                cycles_of(layer, taps, cost::kTap),
  };
}

constexpr int64_t kSharedBlock = 4;

Array shared_weights(const Convolution& conv, bool nibbles) {
  PackedStream stream;
  for (int64_t next = 0; next < conv.output_channels; next += kSharedBlock) {
    const int64_t first = std::min(next, conv.output_channels - kSharedBlock);
    for (int64_t k = 0; k < conv.depth(); ++k) {
      for (int64_t c = first; c < first + kSharedBlock; c += nibbles ? 2 : 1) {
        const int8_t weight = conv.filter(c)[k];
        stream.put(nibbles ? nibble_pair(weight, conv.filter(c + 1)[k]) : weight);
      }
    }
  }
  return stream.array();
}

Lowering lower_shared(const Layer& layer) {
  const ConvShape shape(layer);
  const bool depthwise = shape.groups > 1;
  if (shape.output_channels < kSharedBlock ||
      (depthwise && (!shape.is_depthwise() || shape.output_channels != shape.groups)))
    return Refusal{"needs 4 channels, and one group or one for each"};
  if (!shape.offsets_fit()) return offsets_too_far();
  const Convolution conv(layer);
  const bool nibbles = fits_four_bits(conv.weights.values<int8_t>());
  const bool wide = conv.dtype == DType::Int16;
  const int64_t pixels = layer.output().elements() / conv.output_channels;
  const int64_t blocks = pixels * ceil_div(conv.output_channels, kSharedBlock);
  const auto inside = [&](const WindowAxis& axis, int64_t input, int64_t output) {
    return static_cast<double>(sum_of(taps_inside(axis, input, output))) /
           static_cast<double>(output);
  };
  const double rows = inside(conv.window.y, conv.input_height, conv.output_height);
  const double taps = rows * inside(conv.window.x, conv.input_width, conv.output_width);
  const auto each = [&](const Operations& work) { return compiled_cycles(layer.target, work); };
  const int64_t inputs = conv.input_channels / conv.groups;
  // Of four products.
  const double step = each({.plain = (depthwise ? 7.0 : 3.0) + (nibbles ? 4 : 0) + (wide ? 8 : 0),
                            .loads = (depthwise ? 4.0 : 1.0) + (nibbles ? 2 : 4),
                            .multiplies = 4,
                            .branches = 1});
  const double block = glue_cycles(layer.target, 30 + 10 * rows + (depthwise ? 0 : 8) * taps) +
                       taps * static_cast<double>(inputs) * step +
                       kSharedBlock * each(wide ? cost::kOutput16 : cost::kOutput8);
  const std::string_view type = c_type(conv.dtype);
  return Kernel{
      .header = "scalar/shared_conv.h",
      .function = fmt::format("scalar::shared_conv<{}, {}, {}>", type, depthwise, nibbles),
      .params_type = fmt::format("scalar::SharedConv<{}>", type),
      .params = {{"y", axis_fields(conv.window.y, conv.input_height, conv.output_height)},
                 {"x", axis_fields(conv.window.x, conv.input_width, conv.output_width)},
                 {"input_channels", conv.input_channels},
                 {"output_channels", conv.output_channels},
                 {"input_zero_point", conv.input_zero_point},
                 {"weights", shared_weights(conv, nibbles)},
                 {"finish", integer_finish(conv, conv.bias, conv.multipliers, conv.table)}},
      .rows = RowMode::Output,
      .per_image = conv.per_image,
      .rows_per_pass = 1,
      .cycles = static_cast<double>(blocks) * block +
                glue_cycles(layer.target, 50.0 * static_cast<double>(pixels)),
  };
}

Lowering lower_matmul(const Layer& layer) {
  const auto& op = layer.op<BatchMatmul>();
  const MatmulShape shape(layer);
  Fields finish;
  if (layer.output().is_float()) {
    finish = float_finish(table(std::vector<float>{0}), op.alpha, op.clamp);
  } else {
    const Matmul quantized(layer);
    finish = integer_finish(quantized, {0}, {quantized.multiplier}, std::nullopt);
  }
  const std::string_view type = c_type(layer.output().dtype);
  return Kernel{
      .header = "scalar/batch_matmul.h",
      .function = fmt::format("scalar::batch_matmul<{}>", type),
      .params_type = fmt::format("scalar::BatchMatmul<{}>", type),
      .params = {{"batches", shape.batches},
                 {"rows", shape.rows},
                 {"columns", shape.columns},
                 {"depth", shape.depth},
                 {"a_batch_stride", shape.a_batch_stride},
                 {"b_batch_stride", shape.b_batch_stride},
                 {"b_column_stride", shape.b_transposed ? shape.depth : 1},
                 {"b_depth_stride", shape.b_transposed ? 1 : shape.columns},
                 {"a_zero_point", zero_point_or_zero(layer.input(0))},
                 {"b_zero_point", zero_point_or_zero(layer.input(1))},
                 {"finish", finish}},
      .inputs = {0, 1},
      .cycles = portable_cycles(layer, layer.graph.macs(layer.node), cost::kStridedProduct),
  };
}

}  // namespace

KernelList portable_kernels() {
  const InstructionSet set = InstructionSet::Portable;
  const std::string any = "any shape; int8, int16 or float";
  return {
      {.name = "scalar.conv",
       .ops = {"conv2d", "transposed_conv2d", "linear"},
       .set = set,
       .accepts = any,
       .lower = lower_convolution,
       .takes_float = true,
       .takes_table = true},
      {.name = "scalar.shared_conv",
       .ops = {"conv2d", "linear"},
       .set = set,
       .accepts = "dense, or depthwise with a multiplier of 1; at least 4 channels; int8 or int16",
       .lower = lower_shared,
       .takes_table = true},
      {"scalar.batch_matmul", {"batch_matmul"}, set, any, lower_matmul, true}};
}

}  // namespace thimble
