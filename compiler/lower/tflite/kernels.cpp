// The kernels of the operators that only TFLite has.

#include "compiler/lower/arithmetic/lanes/loop.h"
#include "compiler/lower/elementwise.h"
#include "compiler/lower/fields.h"
#include "compiler/lower/recurrent/routines.h"
#include "compiler/lower/registry.h"
#include "compiler/ops/quantized_lstm.h"
#include "compiler/ops/quantized_sigmoid.h"
#include "compiler/ops/support/tflite_sigmoid.h"
#include "compiler/ops/svdf.h"

namespace thimble {
namespace {

// Each bias less the zero point times the sum of its row of weights.
std::vector<int64_t> folded_bias(std::vector<int64_t> bias, const Array& weights,
                                 int32_t zero_point) {
  const std::vector<int64_t> codes = weights.integers();
  const size_t depth = codes.size() / bias.size();
  for (size_t i = 0; i < codes.size(); ++i) bias[i / depth] -= zero_point * codes[i];
  return bias;
}

struct PackedRows {
  std::string type;  // under device/
  Fields params;
  int64_t scratch_bytes = 0;
  double cycles = 0;  // in the whole layer
};

// A lanes::RescaleRows.
Routine rescale_rows(const Layer& layer, InstructionSet set, int64_t length, int64_t runs,
                     std::span<const Multiplier> multipliers) {
  const lanes::Stream words{DType::Int32};
  const lanes::LoopShape shape{"RescaleRows", {words, words}, 0, length, 0, 32, runs * length};
  return write_loop(layer, set, shape, [&](lanes::Lanes& code) {
    using enum lanes::Operation;
    for (int64_t at = 0; const auto [mantissa, exponent] : multipliers) {
      lanes::Lane x = code.load(0, at);
      // As in TFLite Micro, a shift to the left may wrap.
      x = code(ShiftLeft, code(Add, x, code.load(1, at)), std::max(exponent, 0));
      code.store(0, code.rescale(x, INT32_MAX, {mantissa, std::min(exponent, 0)}), at);
      at += length;
    }
  });
}

// The product of int8 weights and each vector of input `side`. The rows are padded to a multiple of
// four, and have one multiplier, or one for each quarter. Only the portable form takes int16.
PackedRows pack_rows(const Layer& layer, InstructionSet set, int side, const Array& weights,
                     std::vector<int64_t> bias, std::span<const Multiplier> multipliers) {
  const int64_t depth = weights.shape()[1];
  const int64_t runs = layer.input().elements() / layer.input().shape.back();
  const int64_t quarter = ceil_div(std::ssize(bias), 4);
  const bool wide = layer.input(side).dtype == DType::Int16;
  const std::span<const int8_t> codes = weights.values<int8_t>();
  bias = folded_bias(bias, weights, layer.input(side).zero_point());
  bias.resize(4 * quarter);
  PackedRows rows{.params = {{"quarter", quarter}, {"depth", depth}}};
  rows.params.push_back(
      {"bias", wide ? table(bias) : table(std::vector<int32_t>(bias.begin(), bias.end()))});
  const auto add = [&](const Fields& more) {
    rows.params.insert(rows.params.end(), more.begin(), more.end());
  };
  if (set == InstructionSet::Portable) {
    rows.cycles = cycles_of(layer, runs * 4 * quarter, cost::kRescaledRow);
    std::vector<int8_t> packed(4 * quarter * depth);
    for (int64_t i = 0; i < std::ssize(codes); ++i)
      packed[i % (quarter * depth) * 4 + i / (quarter * depth)] = codes[i];
    Fields factors;
    for (size_t i = 0; i < 4; ++i) {
      const Multiplier& m = multipliers[i % multipliers.size()];
      factors.push_back(
          {"", multiplier_fields({wide ? m.short_mantissa() : m.mantissa, m.exponent})});
    }
    rows.type = fmt::format("scalar::RescaledRows<{}>", wide ? "int64_t" : "int32_t");
    add({{"weights", table(packed)}, {"multipliers", factors}});
    rows.cycles += cycles_of(layer, runs * quarter * depth,
                             wide ? cost::kFourProducts16 : cost::kFourProducts8);
    return rows;
  }
  const bool widens = set != InstructionSet::Helium;
  const RowSums sums = plan_row_sums(
      {codes, depth, widens ? DType::Int16 : DType::Int8, runs, -INT8_MIN}, layer.target, set);
  add({{"weights", sums.weights}, {"sum_rows", sums.routine}});
  rows.scratch_bytes = widens ? 2 * round_up(depth, 4) : 0;
  rows.cycles += runs * sums.routine.cycles() + cycles_of(layer, 2 * runs, cost::kRoutineCall) +
                 cycles_of(layer, widens ? runs * depth : 0, cost::kWidened);
  const Routine rescale =
      rescale_rows(layer, set, 4 * quarter / std::ssize(multipliers), runs, multipliers);
  rows.type = fmt::format("lanes::RescaledRows<{}>", widens);
  add({{"rescale", rescale}});
  rows.cycles += runs * rescale.cycles();
  return rows;
}

Lowering lower_svdf(const Layer& layer, InstructionSet set) {
  const TensorType& x = layer.input();
  const TensorType& y = layer.output();
  const Array& times = layer.constant(3).value();
  const int64_t filters = times.shape()[0];
  const int32_t history_zero = layer.input(1).zero_point();
  const auto multipliers = Svdf::multipliers(layer.graph.types(layer.node.inputs), y);
  const PackedRows features = pack_rows(layer, set, 0, layer.constant(2).value(),
                                        std::vector<int64_t>(filters), {&multipliers[0], 1});
  const auto bias = folded_bias(layer.constant(4).value().integers(), times, history_zero);
  const std::string types = fmt::format("{}, thimble::{}", c_type(times.dtype()), features.type);
  return Kernel{
      .header = set == InstructionSet::Portable ? "scalar/svdf.h" : "lanes/rescaled_rows.h",
      .function = fmt::format("scalar::svdf<{}>", types),
      .params_type = fmt::format("scalar::Svdf<{}>", types),
      .params = {{"batch", x.shape[0]},
                 {"depth", x.shape[1]},
                 {"units", y.shape[1]},
                 {"rank", filters / y.shape[1]},
                 {"memory", times.shape()[1]},
                 {"features", features.params},
                 {"history_zero_point", history_zero},
                 {"time_weights", times},
                 {"bias", table(std::vector<int32_t>(bias.begin(), bias.end()))},
                 {"to_output", multiplier_fields(multipliers[1])},
                 {"output", output_stage_fields(y.zero_point(), layer.op<Svdf>().clamp.codes(y))}},
      .inputs = {0, 1},
      .scratch_bytes = 4 * round_up(filters, 4) + features.scratch_bytes,
      .updates_state = true,
      .cycles = features.cycles + cycles_of(layer, layer.input(1).elements(), cost::kSvdfTap) +
                cycles_of(layer, x.shape[0] * filters, cost::kSvdfFilter)};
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
  return in_order(layer, {.header = "scalar/quantized_sigmoid.h",
                          .function = fmt::format("scalar::quantized_sigmoid<{}>", op.tanh),
                          .params_type = "scalar::QuantizedSigmoid",
                          .params = {{"row_size", row_size(x)},
                                     {"factor", rescale.factor},
                                     {"shift", rescale.shift},
                                     {"table", sigmoid_table()}},
                          .cycles = for_each_output(layer, cost::kSigmoid)});
}

Lowering lower_quantized_lstm(const Layer& layer, InstructionSet set) {
  const TensorType& x = layer.input();
  const TensorType& h = layer.input(1);
  if (x.dtype != DType::Int8 && set != InstructionSet::Portable) return Refusal{"needs int8"};
  const auto scaling = layer.op<QuantizedLstm>().scaling(layer.graph.types(layer.node.inputs));
  const std::vector<int64_t> bias = layer.constant(5).value().integers();
  const PackedRows input = pack_rows(layer, set, 0, layer.constant(3).value(), bias, scaling.input);
  const PackedRows hidden = pack_rows(layer, set, 1, layer.constant(4).value(),
                                      std::vector<int64_t>(bias.size()), scaling.hidden);
  return Kernel{
      .header =
          set == InstructionSet::Portable ? "scalar/quantized_lstm.h" : "lanes/rescaled_rows.h",
      .function =
          fmt::format("scalar::quantized_lstm<{}, thimble::{}>", c_type(h.dtype), input.type),
      .params_type = fmt::format("scalar::QuantizedLstm<thimble::{}>", input.type),
      .params = {{"steps", x.shape[0]},
                 {"batch", x.shape[1]},
                 {"depth", x.shape[2]},
                 {"units", h.shape[1]},
                 {"input", input.params},
                 {"hidden", hidden.params},
                 {"sigmoid", sigmoid_table()},
                 {"kept", multiplier_fields(scaling.kept)},
                 {"added", multiplier_fields(scaling.added)},
                 {"to_output", multiplier_fields(scaling.output)},
                 {"cell_exponent", scaling.cell_exponent},
                 {"cell_lowest", scaling.cell_lowest},
                 {"cell_highest", scaling.cell_highest},
                 {"output", output_stage_fields(h.zero_point(), Clamp{}.codes(h))}},
      .inputs = {0, 1, 2},
      .scratch_bytes = 8 * std::ssize(bias) + std::max(input.scratch_bytes, hidden.scratch_bytes),
      .cycles = input.cycles + hidden.cycles + for_each_output(layer, cost::kLstmUnit)};
}

}  // namespace

KernelList tflite_kernels() {
  using enum InstructionSet;
  KernelList kernels{{"scalar.quantized_sigmoid",
                      {"quantized_sigmoid"},
                      Portable,
                      "int16",
                      lower_quantized_sigmoid}};
  for (const InstructionSet set : {Portable, Armv6M, Dsp, Helium}) {
    kernels.push_back(
        on_set(set, "svdf", {"svdf"}, "int8, with an int8 or int16 history", lower_svdf));
    kernels.push_back(on_set(set, "quantized_lstm", {"quantized_lstm"},
                             set == Portable ? "int8 or int16" : "int8", lower_quantized_lstm));
  }
  return kernels;
}

}  // namespace thimble
