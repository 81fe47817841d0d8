#include "compiler/ops/pointwise.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>

#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/arithmetic/floats/lowerings.h"
#include "compiler/lower/fields.h"

namespace thimble::arithmetic {
namespace {

Policy search_pieces(const Layer& layer, const std::vector<Piece>& pieces) {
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
          for_each_output(layer, cost::kPiece) +
              cycles_of(layer, layer.output().elements() * std::bit_width(pieces.size() - 1),
                        cost::kProbe)};
}

Policy portable_function(const Layer& layer) {
  const auto& op = layer.op<Pointwise>();
  const TensorType& input = layer.input();
  const TensorType& output = layer.output();
  if (input.dtype == DType::Int8) {
    return {fmt::format("Table<{}>", c_type(output.dtype)),
            {{"results", Array::from_integers({output.dtype, {256}}, op.table(input, output))}},
            for_each_output(layer, cost::kLookUp)};
  }
  if (const auto ramp = op.ramp(input, output)) {
    return {"Ramp",
            {{"zero_point", input.zero_point()},
             {"positive", multiplier_fields(ramp->positive)},
             {"negative", multiplier_fields(ramp->negative)},
             {"negative_sign", ramp->mirrors ? -1 : 1},
             {"output", output_stage_fields(output.zero_point(), ramp->clamp)}},
            for_each_output(layer, cost::kRamp)};
  }
  if (const auto pieces = op.pieces(input, output); !pieces.empty())
    return search_pieces(layer, pieces);
  return {fmt::format("Segments<{}>", c_type(output.dtype)),
          {{"ends", table(op.segments(input, output))}},
          for_each_output(layer, cost::kSegment)};
}

Kernel float_pointwise(const Layer& layer) {
  const auto& steps = layer.op<Pointwise>().steps;
  std::vector<std::string> types;
  std::vector<float> constants;
  for (const Pointwise::Step& step : steps) {
    types.push_back(fmt::format("thimble::scalar::FloatStep<{}, {}, {}>",
                                static_cast<int>(step.function), step.x, step.y));
    constants.insert(constants.end(), {step.a, step.b});
  }
  return {.header = "scalar/float_layers.h",
          .function = fmt::format("scalar::float_pointwise<{}>", fmt::join(types, ", ")),
          .params_type = "scalar::FloatPointwise",
          .params = {{"row_size", row_size(layer.output())}, {"constants", table(constants)}},
          .cycles = cycles_of(layer, layer.output().elements() * std::ssize(steps),
                              cost::kFloatFunction)};
}

Lowering lower_portable_pointwise(const Layer& layer) {
  if (layer.output().is_float()) return in_order(layer, float_pointwise(layer));
  const Policy function = portable_function(layer);
  return in_order(
      layer, {.header = "scalar/pointwise.h",
              .function = "scalar::pointwise",
              .params_type = function.inside("scalar::Pointwise"),
              .params = {{"row_size", row_size(layer.output())}, {"function", function.fields}},
              .cycles = function.cycles});
}

// The streams and the table of a lanes::Map.
enum PointwiseArgument : uint8_t { kCodes, kResults, kTable };

void write_ramp(Lanes& code, const Pointwise::Ramp& ramp, const TensorType& input,
                int32_t zero_point) {
  const int64_t bound = largest_sum(input, 1);
  Lane x = code(Add, code.load(kCodes), -input.zero_point());
  if (ramp.positive == ramp.negative && !ramp.mirrors)
    return code.finish(kResults, x, bound, ramp.positive, zero_point, ramp.clamp);
  const Lane negative = code(NegativePart, x);
  x = code.rescale(code(PositivePart, x), bound, ramp.positive);
  x = code(ramp.mirrors ? Subtract : Add, x, code.rescale(negative, bound, ramp.negative));
  code.clamp_and_store(kResults, code(Add, x, zero_point), ramp.clamp);
}

// A binary search whose probes are written out. The table has the slopes, then the first codes and
// then the values.
Kernel search_in_lanes(const Layer& layer, InstructionSet set, const lanes::LoopShape& shape,
                       const std::vector<Piece>& pieces) {
  PackedStream packed;
  for (const Piece& piece : pieces) packed.put(piece.slope);
  for (const Piece& piece : pieces) packed.put(piece.first);
  for (const Piece& piece : pieces) packed.put(piece.value);
  const auto count = static_cast<int32_t>(pieces.size());
  return unary_kernel(layer, set, shape, packed.array(), [&](Lanes& code) {
    const auto first_of = [&](Lane piece) {
      return piece.is_constant() ? pieces[piece.value].first
                                 : code.look_up(kTable, DType::Int16, piece, 2 * count);
    };
    const Lane x = code.load(kCodes);
    Lane at = 0;
    for (int32_t left = count; left > 1; left -= left / 2) {
      const Lane probe = code(Add, at, left / 2);
      at = code.if_at_least(x, first_of(probe), probe, at);
    }
    const Lane run = code(Subtract, x, first_of(at));
    const Lane rise = code(Multiply, run, code.look_up(kTable, DType::Int32, at));
    const Lane start = code.look_up(kTable, DType::Int16, at, 3 * count);
    code.store(kResults, code(ShiftRightRounding, rise, 15, start));
  });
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
  if (layer.output().is_float()) return float_function_in_vectors(layer);
  const auto& op = layer.op<Pointwise>();
  const TensorType& input = layer.input();
  const TensorType& output = layer.output();
  const auto ramp = op.ramp(input, output);
  lanes::LoopShape shape{.streams = {{input.dtype}, {output.dtype}}};
  std::vector<int64_t> results;
  if (input.dtype == DType::Int8) results = op.table(input, output);

  // Armv6-M looks a byte up faster than it clamps one.
  if (set != InstructionSet::Armv6M && input.dtype == DType::Int8 && output.dtype == DType::Int8 &&
      only_clamps(results)) {
    shape.lane_bits = 8;
    const CodeRange clamp{static_cast<int32_t>(results[0]), static_cast<int32_t>(results.back())};
    return unary_kernel(layer, set, shape, null_pointer(), [&](Lanes& code) {
      code.clamp_and_store(kResults, code.load(kCodes), clamp);
    });
  }
  if (ramp && (input.dtype == DType::Int16 || (output.dtype == DType::Int16 && op.steps.empty()))) {
    return unary_kernel(layer, set, shape, null_pointer(),
                        [&](Lanes& code) { write_ramp(code, *ramp, input, output.zero_point()); });
  }
  if (input.dtype == DType::Int8) {
    // The index is the code's byte, unsigned.
    std::ranges::rotate(results, results.begin() + 128);
    shape.streams[kCodes].dtype = DType::Bool;
    if (set == InstructionSet::Helium) shape.lane_bits = lanes::bits_of(output.dtype);
    const Array values = Array::from_integers({output.dtype, {256}}, results);
    return unary_kernel(layer, set, shape, values, [&](Lanes& code) {
      code.store(kResults, code.look_up(kTable, output.dtype, code.load(kCodes)));
    });
  }
  if (const auto pieces = op.pieces(input, output); !pieces.empty())
    return search_in_lanes(layer, set, shape, pieces);
  return unary_kernel(layer, set, shape, table(op.segments(input, output)), [&](Lanes& code) {
    const Lane x = code.interpolate(code(Add, code.load(kCodes), 32768), kTable);
    code.store(kResults, code(ShiftRightRounding, x, output.dtype == DType::Int8 ? 8 : 0));
  });
}

}  // namespace

KernelList pointwise_kernels() {
  return with_tuned(
      "pointwise", {"pointwise"},
      "int8 by a table; int16 by a rescale, equal segments or fitted pieces; float",
      lower_portable_pointwise, "int8 or int16, in the same ways", lower_tuned_pointwise,
      "up to 6 functions, but no division, sine, cosine, rounding or power other than 2");
}

}  // namespace thimble::arithmetic
