#include "compiler/ops/pointwise.h"

#include <fmt/format.h>

#include <cmath>

#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/arithmetic/lanes/loop.h"
#include "compiler/lower/arithmetic/reduction.h"
#include "compiler/lower/fields.h"

namespace thimble::arithmetic {
namespace {

Policy search_pieces(const std::vector<Piece>& pieces) {
  std::vector<int16_t> firsts;
  std::vector<int16_t> values;
  std::vector<int32_t> slopes;
  for (const Piece& piece : pieces) {
    firsts.push_back(piece.first);
    values.push_back(piece.value);
    slopes.push_back(piece.slope);
  }
  return {"Pieces",
          {{"count", pieces.size()},
           {"firsts", table(firsts)},
           {"values", table(values)},
           {"slopes", table(slopes)}},
          24 + 12 * std::log2(static_cast<double>(pieces.size()))};
}

Policy portable_function(const Layer& layer) {
  const auto& op = layer.op<Pointwise>();
  const TensorType& input = layer.input();
  const TensorType& output = layer.output();
  if (input.dtype == DType::Int8) {
    return {fmt::format("Table<{}>", c_type(output.dtype)),
            {{"results", Array::from_integers({output.dtype, {256}}, op.table(input, output))}},
            12};
  }
  if (const auto ramp = op.ramp(input, output)) {
    return {"Ramp",
            {{"zero_point", input.zero_point()},
             {"positive", multiplier_fields(ramp->positive)},
             {"negative", multiplier_fields(ramp->negative)},
             {"negative_sign", ramp->mirrors ? -1 : 1},
             {"output", output_stage_fields(output.zero_point(), ramp->clamp)}},
            45};
  }
  if (const auto pieces = op.pieces(input, output); !pieces.empty()) return search_pieces(pieces);
  return {fmt::format("Segments<{}>", c_type(output.dtype)),
          {{"ends", table(op.segments(input, output))}},
          24};
}

Kernel float_pointwise(const Layer& layer) {
  const auto& steps = layer.op<Pointwise>().steps;
  std::vector<int> functions;
  std::vector<int32_t> operands;
  std::vector<float> constants;
  for (const Pointwise::Step& step : steps) {
    functions.push_back(static_cast<int>(step.function));
    operands.insert(operands.end(), {step.x, step.y});
    constants.insert(constants.end(), {step.a, step.b});
  }
  return {.header = "scalar/float_layers.h",
          .function = fmt::format("scalar::float_pointwise<{}>", fmt::join(functions, ", ")),
          .params_type = "scalar::FloatPointwise",
          .params = {{"row_size", row_size(layer.output())},
                     {"operands", table(operands)},
                     {"constants", table(constants)}},
          .scratch_bytes = 4 * (std::ssize(steps) + 1),
          .cycles = for_each_element(layer.output(), 10 + 80 * static_cast<double>(steps.size()))};
}

Lowering lower_portable_pointwise(const Layer& layer) {
  if (layer.output().is_float()) return in_order(layer, float_pointwise(layer));
  const Policy function = portable_function(layer);
  return in_order(
      layer, {.header = "scalar/pointwise.h",
              .function = "scalar::pointwise",
              .params_type = function.inside("scalar::Pointwise"),
              .params = {{"row_size", row_size(layer.output())}, {"function", function.fields}},
              .cycles = for_each_element(layer.output(), function.cycles)});
}

// The streams and the table of a lanes::Map.
enum PointwiseArgument : uint8_t { kCodes, kResults, kTable };

void write_ramp(lanes::Lanes& code, const Pointwise::Ramp& ramp, const TensorType& input,
                const TensorType& output) {
  using enum lanes::Operation;
  const lanes::Temp x{0};
  const lanes::Temp negative{1};
  const int64_t bound = largest_sum(input, 1);
  code.load(x, kCodes);
  code.plus(x, x, -input.zero_point());
  if (ramp.positive == ramp.negative && !ramp.mirrors) {
    return code.finish(kResults, x, x, bound, ramp.positive, output.zero_point(), ramp.clamp);
  }
  code.compute(NegativePart, negative, x);
  code.compute(Subtract, x, x, negative);
  code.rescale(negative, negative, bound, ramp.negative);
  code.rescale(x, x, bound, ramp.positive);
  code.compute(ramp.mirrors ? Subtract : Add, x, x, negative);
  code.plus(x, x, output.zero_point());
  code.store(kResults, x, 0, ramp.clamp);
}

// Whether a table from int8 to int8 only clamps.
bool only_clamps(const std::vector<int64_t>& results) {
  for (int64_t code = INT8_MIN; code <= INT8_MAX; ++code) {
    if (results[code - INT8_MIN] != std::min(std::max(code, results.front()), results.back()))
      return false;
  }
  return true;
}

Lowering lower_tuned_pointwise(const Layer& layer, InstructionSet set) {
  const auto& op = layer.op<Pointwise>();
  const TensorType& input = layer.input();
  const TensorType& output = layer.output();
  const auto ramp = op.ramp(input, output);
  const lanes::Temp x{0};
  lanes::LoopShape shape{.streams = {{input.dtype}, {output.dtype}}, .other_arguments = 1};
  lanes::Body body;
  Value values = Expression{"nullptr"};
  std::vector<int64_t> results;
  if (input.dtype == DType::Int8) results = op.table(input, output);

  if (input.dtype == DType::Int8 && output.dtype == DType::Int8 && only_clamps(results)) {
    shape.lane_bits = 8;
    body = [&](lanes::Lanes& code) {
      code.load(x, kCodes);
      code.store(kResults, x, 0,
                 {static_cast<int32_t>(results.front()), static_cast<int32_t>(results.back())});
    };
  } else if (ramp &&
             (input.dtype == DType::Int16 || (output.dtype == DType::Int16 && op.steps.empty()))) {
    body = [&](lanes::Lanes& code) { write_ramp(code, *ramp, input, output); };
  } else if (input.dtype == DType::Int8) {
    // The index is the code's byte, unsigned.
    std::ranges::rotate(results, results.begin() + 128);
    values = Array::from_integers({output.dtype, {256}}, results);
    shape.streams[kCodes].dtype = DType::Bool;
    if (set == InstructionSet::Helium) shape.lane_bits = lanes::bits_of(output.dtype);
    body = [&](lanes::Lanes& code) {
      const lanes::Temp result{1};
      code.load(x, kCodes);
      code.look_up(result, kTable, output.dtype, x);
      code.store(kResults, result);
    };
  } else if (!op.pieces(input, output).empty()) {
    return Refusal{"its function has a step, a pole or a sharp bend, and needs a search"};
  } else {
    values = table(op.segments(input, output));
    body = [&](lanes::Lanes& code) {
      code.load(x, kCodes);
      code.plus(x, x, 32768);
      code.interpolate(x, kTable);
      if (output.dtype == DType::Int8) code.compute(lanes::Operation::ShiftRightRounding, x, x, 8);
      code.store(kResults, x);
    };
  }
  const lanes::Loop loop = lanes::write_loop(set, shape, body);
  return in_order(layer, {.header = "lanes/elementwise.h",
                          .function = "lanes::pointwise",
                          .params_type = "lanes::Pointwise",
                          .params = {{"row_size", row_size(output)},
                                     {"table", values},
                                     {"loop", loop.routine("pointwise", "Map")}},
                          .cycles = loop.cycles(output.elements()),
                          .cycles_per_call = loop.cycles_per_call + 30});
}

}  // namespace

KernelList pointwise_kernels() {
  return with_tuned(
      {.name = "scalar.pointwise",
       .ops = {"pointwise"},
       .accepts = "int8 by a table; int16 by a rescale, equal segments or fitted pieces; float",
       .lower = lower_portable_pointwise,
       .takes_float = true},
      "int8; int16 by a rescale or equal segments", lower_tuned_pointwise);
}

}  // namespace thimble::arithmetic
