// The kernels of the operators that only TFLite has.

#include "compiler/lower/fields.h"
#include "compiler/lower/registry.h"
#include "compiler/ops/quantized_lstm.h"
#include "compiler/ops/quantized_sigmoid.h"
#include "compiler/ops/support/tflite_sigmoid.h"
#include "compiler/ops/svdf.h"

namespace thimble {
namespace {

constexpr double kSvdfCyclesPerMac = 8;
constexpr double kSigmoidCycles = 28;
constexpr double kLstmCyclesPerMac = 5;
constexpr double kLstmCyclesPerUnit = 400;

// Each bias less the zero point times the sum of its row of weights.
std::vector<int64_t> folded_bias(std::vector<int64_t> bias, const Array& weights,
                                 int32_t zero_point) {
  const std::vector<int64_t> codes = weights.integers();
  const size_t depth = codes.size() / bias.size();
  for (size_t i = 0; i < codes.size(); ++i) bias[i / depth] -= zero_point * codes[i];
  return bias;
}

Array wrapped_to_32(const std::vector<int64_t>& values) {
  return table(std::vector<int32_t>(values.begin(), values.end()));
}

Lowering lower_svdf(const Layer& layer) {
  const Array& features = layer.constant(2).value();
  const Array& times = layer.constant(3).value();
  const int64_t filters = times.shape()[0];
  const int64_t units = layer.output().shape[1];
  const int32_t history_zero = layer.input(1).zero_point();
  const auto multipliers = Svdf::multipliers(layer.graph.types(layer.node.inputs), layer.output());
  const std::string_view type = c_type(times.dtype());
  return Kernel{
      .header = "scalar/svdf.h",
      .function = fmt::format("scalar::svdf<{}>", type),
      .params_type = fmt::format("scalar::Svdf<{}>", type),
      .params = {{"batch", layer.input().shape[0]},
                 {"depth", layer.input().shape[1]},
                 {"units", units},
                 {"rank", filters / units},
                 {"memory", times.shape()[1]},
                 {"feature_weights", features},
                 {"feature_bias", wrapped_to_32(folded_bias(std::vector<int64_t>(filters), features,
                                                            layer.input().zero_point()))},
                 {"to_history", multiplier_fields(multipliers[0])},
                 {"history_zero_point", history_zero},
                 {"time_weights", times},
                 {"bias", wrapped_to_32(folded_bias(layer.constant(4).value().integers(), times,
                                                    history_zero))},
                 {"to_output", multiplier_fields(multipliers[1])},
                 {"output", output_stage_fields(layer.output().zero_point(),
                                                layer.op<Svdf>().clamp.codes(layer.output()))}},
      .inputs = {0, 1},
      .cycles = kSvdfCyclesPerMac * static_cast<double>(layer.graph.macs(layer.node))};
}

Array sigmoid_table() {
  std::vector<int16_t> entries;
  for (const int32_t entry : tflite_sigmoid::table()) {
    entries.push_back(static_cast<int16_t>(entry - (1 << 15)));
  }
  return table(entries);
}

Lowering lower_quantized_sigmoid(const Layer& layer) {
  const auto& op = layer.op<QuantizedSigmoid>();
  const TensorType& x = layer.input();
  const QuantizedSigmoid::Rescale rescale = op.rescale(x);
  return Kernel{.header = "scalar/quantized_sigmoid.h",
                .function = fmt::format("scalar::quantized_sigmoid<{}>", op.tanh),
                .params_type = "scalar::QuantizedSigmoid",
                .params = {{"row_size", x.elements() / row_count(x.shape)},
                           {"factor", rescale.factor},
                           {"shift", rescale.shift},
                           {"table", sigmoid_table()}},
                .rows = RowMode::Output,
                .rows_per_pass = 1,
                .in_place = true,
                .cycles = kSigmoidCycles * static_cast<double>(x.elements())};
}

Fields gate_product_fields(const TensorType& vector, const Array& weights,
                           const std::vector<int64_t>& bias,
                           std::span<const Multiplier> multipliers) {
  const bool wide = vector.dtype == DType::Int16;
  const int64_t units = weights.shape()[0] / QuantizedLstm::kGates;
  const int64_t depth = weights.shape()[1];
  const std::vector<int64_t> by_gate = folded_bias(bias, weights, vector.zero_point());
  std::vector<int64_t> by_unit;
  for (int64_t unit = 0; unit < units; ++unit) {
    for (size_t row = unit; row < by_gate.size(); row += units) by_unit.push_back(by_gate[row]);
  }
  Fields scales;
  for (const Multiplier& m : multipliers) {
    scales.push_back({"", multiplier_fields({wide ? m.short_mantissa() : m.mantissa, m.exponent})});
  }
  const Array codes = weights.reinterpreted({DType::Int8, {QuantizedLstm::kGates, units, depth}});
  return {{"depth", depth},
          {"weights", transposed(codes, {1, 2, 0})},
          {"bias", wide ? table(by_unit) : wrapped_to_32(by_unit)},
          {"multipliers", scales}};
}

Lowering lower_quantized_lstm(const Layer& layer) {
  const auto scaling = layer.op<QuantizedLstm>().scaling(layer.graph.types(layer.node.inputs));
  const std::vector<int64_t> bias = layer.constant(5).value().integers();
  const TensorType& h = layer.input(1);

  const std::string_view sum = h.dtype == DType::Int8 ? "int32_t" : "int64_t";
  return Kernel{
      .header = "scalar/quantized_lstm.h",
      .function = fmt::format("scalar::quantized_lstm<{}, {}>", c_type(h.dtype), sum),
      .params_type = fmt::format("scalar::QuantizedLstm<{}>", sum),
      .params = {{"steps", layer.input().shape[0]},
                 {"batch", layer.input().shape[1]},
                 {"input", gate_product_fields(layer.input(), layer.constant(3).value(), bias,
                                               scaling.input)},
                 {"hidden", gate_product_fields(h, layer.constant(4).value(),
                                                std::vector<int64_t>(bias.size()), scaling.hidden)},
                 {"sigmoid", sigmoid_table()},
                 {"kept", multiplier_fields(scaling.kept)},
                 {"added", multiplier_fields(scaling.added)},
                 {"to_output", multiplier_fields(scaling.output)},
                 {"cell_exponent", scaling.cell_exponent},
                 {"cell_lowest", scaling.cell_lowest},
                 {"cell_highest", scaling.cell_highest},
                 {"output", output_stage_fields(h.zero_point(), Clamp{}.codes(h))}},
      .inputs = {0, 1, 2},
      .cycles = kLstmCyclesPerMac * static_cast<double>(layer.graph.macs(layer.node)) +
                kLstmCyclesPerUnit * static_cast<double>(layer.output().elements())};
}

}  // namespace

KernelList tflite_kernels() {
  return {
      {"scalar.svdf",
       {"svdf"},
       InstructionSet::Portable,
       "int8, with an int8 or int16 history",
       lower_svdf},
      {"scalar.quantized_lstm",
       {"quantized_lstm"},
       InstructionSet::Portable,
       "int8, int16",
       lower_quantized_lstm},
      {"scalar.quantized_sigmoid",
       {"quantized_sigmoid"},
       InstructionSet::Portable,
       "int16",
       lower_quantized_sigmoid},
  };
}

}  // namespace thimble
