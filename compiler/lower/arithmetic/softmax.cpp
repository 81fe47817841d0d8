#include "compiler/ops/softmax.h"

#include "compiler/lower/arithmetic/broadcast.h"
#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/arithmetic/floats/lowerings.h"
#include "compiler/lower/arithmetic/line_passes.h"
#include "compiler/lower/arithmetic/softmax_passes.h"
#include "compiler/lower/fields.h"

namespace thimble::arithmetic {
namespace {

Policy exponentials(const TensorType& input, const Softmax::Scaling& scaling, bool divides) {
  if (input.dtype == DType::Int16) {
    return {"Exponentials16",
            {{"exp_ends", table(Softmax::exp_segments())},
             {"reciprocal_ends",
              divides ? Value(table(Softmax::reciprocal_segments())) : Expression{"nullptr"}},
             {"to_segments", multiplier_fields(scaling.to_segments)},
             {"sum_bits", scaling.sum_bits}}};
  }
  // The last entry serves all greater distances.
  std::vector<int32_t> powers = scaling.exponentials;
  if (powers.size() < 256) powers.push_back(0);
  return {"Exponentials8",
          {{"table", table(powers)}, {"last", powers.size() - 1}, {"sum_bits", scaling.sum_bits}}};
}

Fields softmax_scale_fields(const Softmax::Scaling& scaling) {
  const bool power_of_two = scaling.output.mantissa == 1 << 30;
  return {{"mantissa", power_of_two ? 0 : scaling.output.mantissa},
          {"exponent", 31 - scaling.sum_bits + scaling.output.exponent - (power_of_two ? 1 : 0)}};
}

Policy portable_softmax_line(const Layer& layer) {
  const auto& op = layer.op<Softmax>();
  const TensorType& output = layer.output();
  const int64_t depth = output.shape.back();
  if (output.is_float()) {
    return {fmt::format("FloatSoftmax<{}>", op.log),
            {{"depth", depth}, {"beta", op.beta}},
            for_each_output(layer, cost::kFloatProbability)};
  }
  const Softmax::Scaling scaling = op.scaling(layer.input(), output);
  const Policy powers = exponentials(layer.input(), scaling, !op.log);
  const bool wide = layer.input().dtype == DType::Int16;
  if (!op.log) {
    return {powers.inside("Probabilities"),
            {{"depth", depth},
             {"powers", powers.fields},
             {"scale", softmax_scale_fields(scaling)},
             {"zero_point", output.zero_point()}},
            for_each_output(layer, wide ? cost::kProbability16 : cost::kProbability8)};
  }
  return {powers.inside("LogProbabilities"),
          {{"depth", depth},
           {"powers", powers.fields},
           {"to_real", multiplier_fields(scaling.to_real)},
           {"cutoff", scaling.cutoff},
           {"scale", multiplier_fields({scaling.output.short_mantissa(), scaling.output.exponent})},
           {"zero_point", output.zero_point()}},
          for_each_output(layer, wide ? cost::kLogProbability16 : cost::kLogProbability8)};
}

// 1, or 0 if one value of the mask serves a whole line.
int64_t mask_step(const Layer& layer) {
  return broadcast_strides(layer.input(1).shape, layer.input().shape).back();
}

Lowering lower_portable_softmax(const Layer& layer) {
  const Policy line = portable_softmax_line(layer);
  const TensorType& output = layer.output();
  const int64_t lines = output.elements() / output.shape.back();
  Kernel kernel{
      .header = output.is_float() ? "scalar/float_layers.h" : "scalar/softmax.h",
      .function = "scalar::softmax",
      .params_type = line.inside("scalar::Softmax"),
      .params = {{"lines", row_size(output) / output.shape.back()}, {"line", line.fields}},
      .cycles = line.cycles +
                cycles_of(layer, lines,
                          layer.input().dtype == DType::Int8 ? cost::kLine8 : cost::kLine16)};
  if (layer.node.inputs.size() > 1) {
    const Broadcast loops(output.shape, layer.input(1).shape, true);
    kernel.function = fmt::format("scalar::masked_softmax<{}>", loops.rank() > 1);
    kernel.params_type = line.inside("scalar::MaskedSoftmax");
    kernel.params = {{"walk", loops.walk(1)},
                     {"mask_line_stride", loops.inner().strides[1]},
                     {"mask_step", mask_step(layer)},
                     {"line", line.fields}};
    kernel.inputs = {0, 1};
  }
  return in_order(layer, kernel);
}

Lowering lower_tuned_softmax(const Layer& layer, InstructionSet set) {
  const Shape& shape = layer.input().shape;
  const auto by_passes = layer.output().is_float() ? float_softmax_by_passes : softmax_by_passes;
  if (layer.node.inputs.size() == 1)
    return by_passes(layer, set, {}, layer.input().elements() / shape.back());
  const Broadcast loops(shape, layer.input(1).shape, true);
  const bool nested = loops.rank() > 1;
  const lanes::Stream mask{DType::Bool, loops.inner().strides[1], mask_step(layer) != 0};
  Lowering lowering =
      by_passes(layer, set, mask, loops.inner().count * (nested ? 1 : row_count(shape)));
  if (auto* kernel = std::get_if<Kernel>(&lowering)) {
    kernel->function = fmt::format("lanes::masked_lines<{}>", nested);
    kernel->params_type = "lanes::MaskedLines<4>";
    kernel->params = {
        {"walk", loops.walk(1)}, {"mask_stride", mask.run_stride}, kernel->params.back()};
    kernel->inputs = {0, 1};
  }
  return lowering;
}

}  // namespace

KernelList softmax_kernels() {
  return heeding_budget(with_tuned(
      "softmax", {"softmax"}, "softmax or its logarithm, with any mask; int8, int16 or float",
      lower_portable_softmax, "softmax, or its logarithm down to -64, with any mask; int8 or int16",
      lower_tuned_softmax, "softmax or its logarithm, with any mask"));
}

}  // namespace thimble::arithmetic
