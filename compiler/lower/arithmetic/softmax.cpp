#include "compiler/ops/softmax.h"

#include "compiler/lower/arithmetic/broadcast.h"
#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/fields.h"

namespace thimble::arithmetic {
namespace {

// Ends with the entry that serves all greater distances.
std::vector<int32_t> exponential_table(const Softmax::Scaling& scaling) {
  std::vector<int32_t> powers = scaling.exponentials;
  if (powers.size() < 256) powers.push_back(0);
  return powers;
}

Policy exponentials(const TensorType& input, const Softmax::Scaling& scaling) {
  if (input.dtype == DType::Int16) {
    return {"Exponentials16",
            {{"exp_ends", table(Softmax::exp_segments())},
             {"reciprocal_ends", table(Softmax::reciprocal_segments())},
             {"to_segments", multiplier_fields(scaling.to_segments)},
             {"sum_bits", scaling.sum_bits}},
            100};
  }
  const std::vector<int32_t> powers = exponential_table(scaling);
  return {"Exponentials8",
          {{"table", table(powers)}, {"last", powers.size() - 1}, {"sum_bits", scaling.sum_bits}},
          30};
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
    return {fmt::format("FloatSoftmax<{}>", op.log), {{"depth", depth}, {"beta", op.beta}}, 200};
  }
  const Softmax::Scaling scaling = op.scaling(layer.input(), output);
  const Policy powers = exponentials(layer.input(), scaling);
  if (!op.log) {
    return {powers.inside("Probabilities"),
            {{"depth", depth},
             {"powers", powers.fields},
             {"scale", softmax_scale_fields(scaling)},
             {"zero_point", output.zero_point()}},
            powers.cycles + 30};
  }
  return {powers.inside("LogProbabilities"),
          {{"depth", depth},
           {"powers", powers.fields},
           {"to_real", multiplier_fields(scaling.to_real)},
           {"cutoff", scaling.cutoff},
           {"scale", multiplier_fields({scaling.output.short_mantissa(), scaling.output.exponent})},
           {"zero_point", output.zero_point()}},
          powers.cycles + 90};
}

// 1, or 0 if one value of the mask serves a whole line.
int64_t mask_step(const Layer& layer) {
  return broadcast_strides(layer.input(1).shape, layer.input().shape).back();
}

// The loop over lines, masked or not, around a struct that computes one.
Kernel softmax_kernel(const Layer& layer, std::string header, const Policy& line) {
  const TensorType& output = layer.output();
  Kernel kernel{
      .header = std::move(header),
      .function = "scalar::softmax",
      .params_type = line.inside("scalar::Softmax"),
      .params = {{"lines", row_size(output) / output.shape.back()}, {"line", line.fields}},
      .cycles =
          for_each_element(output, line.cycles + 120 / static_cast<double>(output.shape.back()))};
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

Lowering lower_portable_softmax(const Layer& layer) {
  return softmax_kernel(layer,
                        layer.output().is_float() ? "scalar/float_layers.h" : "scalar/softmax.h",
                        portable_softmax_line(layer));
}

}  // namespace

KernelList softmax_kernels() {
  return {{.name = "scalar.softmax",
           .ops = {"softmax"},
           .accepts = "softmax or its logarithm, with any mask; int8, int16 or float",
           .lower = lower_portable_softmax,
           .takes_float = true}};
}

}  // namespace thimble::arithmetic
