#include "compiler/ops/binary.h"

#include <array>

#include "compiler/lower/arithmetic/broadcast.h"
#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/arithmetic/floats/lowerings.h"
#include "compiler/lower/arithmetic/linear_sum.h"
#include "compiler/lower/arithmetic/narrow_product.h"
#include "compiler/lower/arithmetic/quotient.h"
#include "compiler/lower/fields.h"

namespace thimble::arithmetic {
namespace {

Policy portable_combiner(const Layer& layer) {
  static constexpr std::array kKinds{
      "Add", "Sub", "Mul", "Div", "Minimum", "Maximum", "SquaredDifference", "PRelu"};
  const auto& op = layer.op<Binary>();
  const TensorType& output = layer.output();
  const std::string kind =
      fmt::format("thimble::scalar::Arithmetic::{}", kKinds.at(static_cast<size_t>(op.kind)));
  if (output.is_float()) {
    if (op.alpha == 1 && op.clamp == Clamp{})
      return {fmt::format("Bare<{}>", kind), {}, for_each_output(layer, cost::kBareFloatPair)};
    return {fmt::format("Plain<{}, float>", kind),
            {{"alpha", op.alpha}, {"lowest", op.clamp.min}, {"highest", op.clamp.max}},
            for_each_output(layer, cost::kFloatPair)};
  }
  const CodeRange clamp = op.limits(output);
  if (!output.is_quantized() || op.role(0) == InputRole::Shared) {
    return {fmt::format("Plain<{}, int32_t>", kind),
            {{"alpha", static_cast<int32_t>(op.alpha)},
             {"lowest", clamp.lowest},
             {"highest", clamp.highest}},
            for_each_output(layer, cost::kPlainPair)};
  }
  if (const auto sum = fit_linear_sum(op, layer.input(0), layer.input(1), output)) {
    return {"LinearSum",
            {{"a_weight", sum->a_weight},
             {"b_weight", sum->b_weight},
             {"offset", sum->offset},
             {"shift", sum->shift},
             {"lowest", clamp.lowest},
             {"highest", clamp.highest}},
            for_each_output(layer, cost::kLinearSum)};
  }
  const Binary::Scaling scaling = op.scaling(layer.input(0), layer.input(1), output);
  const bool multiplies = op.kind == Binary::Kind::Mul || op.kind == Binary::Kind::PRelu;
  const Operations& each = op.kind == Binary::Kind::Div ? cost::kScaledQuotient
                           : multiplies                 ? cost::kScaledProduct
                                                        : cost::kScaledSum;
  return {fmt::format("Scaled<{}>", kind),
          {{"a_zero_point", layer.input(0).zero_point()},
           {"b_zero_point", layer.input(1).zero_point()},
           {"unit", 1 << scaling.shift},
           {"b_sign", scaling.subtracts ? -1 : 1},
           {"a_factor", multiplier_fields(scaling.a)},
           {"b_factor", multiplier_fields(scaling.b)},
           {"factor", multiplier_fields(scaling.output)},
           {"output", output_stage_fields(output.zero_point(), clamp)}},
          for_each_output(layer, each)};
}

Lowering lower_portable_binary(const Layer& layer) {
  const Broadcast loops(layer.input(0).shape, layer.input(1).shape);
  const Policy combiner = portable_combiner(layer);
  const int64_t calls = loops.rank() > 1 ? layer.output().elements() / loops.inner().count : 1;
  return in_order(layer, {.header = "scalar/binary.h",
                          .function = fmt::format("scalar::binary<{}>", loops.rank() > 1),
                          .params_type = combiner.inside("scalar::Binary"),
                          .params = {{"walk", loops.walk(1)},
                                     {"a_step", loops.inner().strides[0]},
                                     {"b_step", loops.inner().strides[1]},
                                     {"combine", combiner.fields}},
                          .inputs = {0, 1},
                          .cycles = combiner.cycles + cycles_of(layer, calls, cost::kWalkStep)});
}

// The body of a lanes::Map. With `swapped`, the routine gets b first.
lanes::Body binary_body(const Layer& layer, bool swapped) {
  if (layer.output().is_float()) return float_binary_body(layer.op<Binary>(), swapped);
  constexpr int kOutput = 1;
  const auto& op = layer.op<Binary>();
  const TensorType& output = layer.output();
  const CodeRange clamp = op.limits(output);
  const Binary::Scaling scaling = op.scaling(layer.input(0), layer.input(1), output);
  const std::optional<LinearSum> sum = fit_linear_sum(op, layer.input(0), layer.input(1), output);
  const std::array reach{largest_sum(layer.input(0), 1), largest_sum(layer.input(1), 1)};
  return [=, &layer, &op, &output](Lanes& code) {
    Lane a = code.load(swapped ? 2 : 0);
    Lane b = code.load(swapped ? 0 : 2);
    if (op.role(0) == InputRole::Shared) {
      const Lane chosen = code(op.kind == Binary::Kind::Minimum ? Minimum : Maximum, a, b);
      return code.clamp_and_store(kOutput, chosen, clamp);
    }
    if (sum) {
      // The offset joins the operand that changes less often.
      const bool b_first = code.ready_at(b) < code.ready_at(a) || code.varies(b) < code.varies(a);
      const Lane first =
          code(Affine, b_first ? b : a, b_first ? sum->b_weight : sum->a_weight, sum->offset);
      const Lane total =
          code(AddProduct, first, b_first ? a : b, b_first ? sum->a_weight : sum->b_weight);
      return code.clamp_and_store(kOutput, total, clamp, sum->shift);
    }
    a = code(Add, a, -layer.input(0).zero_point());
    b = code(Add, b, -layer.input(1).zero_point());
    if (op.kind == Binary::Kind::Div) {
      const Lane quotient = long_quotient(code, a, b, scaling.output);
      return code.clamp_and_store(kOutput, code(Add, quotient, output.zero_point()), clamp);
    }
    int64_t bound = reach[0] * reach[1];
    if (op.kind == Binary::Kind::PRelu) {
      // One of the two parts is zero.
      const Lane negative = code(NegativePart, a);
      a = code.rescale(code(PositivePart, a), reach[0], scaling.a);
      a = code(Add, a, code.rescale(code(Multiply, negative, b), bound, scaling.output));
      return code.clamp_and_store(kOutput, code(Add, a, output.zero_point()), clamp);
    }
    if (op.kind != Binary::Kind::Mul) {
      // The shift to the left comes first, and the factor's own, to the right, last.
      a = code.divide(code.rescale(a, reach[0], {scaling.a.mantissa, scaling.shift}),
                      -scaling.a.exponent);
      b = code.divide(code.rescale(b, reach[1], {scaling.b.mantissa, scaling.shift}),
                      -scaling.b.exponent);
      a = b = code(scaling.subtracts ? Subtract : Add, a, b);
      bound = ((reach[0] + reach[1]) << scaling.shift) / 2 + 2;
      if (op.kind == Binary::Kind::SquaredDifference) bound *= bound;
    }
    if (op.kind > Binary::Kind::Sub) a = code(Multiply, a, b);
    code.finish(kOutput, a, bound, scaling.output, output.zero_point(), clamp);
  };
}

// The body of a lanes::MapByTable, whose table has the slopes and whose b is unsigned.
void divide_by_slopes(Lanes& code, const Layer& layer, InstructionSet set) {
  constexpr int kShift = 2 * kSlopeBits - 32;
  const Lane slope = code.look_up(3, DType::Int32, code.load(2));
  const int32_t zero_point = layer.input(0).zero_point();
  // Armv6-M multiplies a short value faster, if it can see that it is one.
  const Lane a = set == InstructionSet::Armv6M
                     ? code(ShiftLeft, code(Add, code.load(0), -zero_point), kSlopeBits)
                     : code(Affine, code.load(0), 1 << kSlopeBits, -zero_point << kSlopeBits);
  const int32_t offset = (2 * layer.output().zero_point() + 1) << (kShift - 1);
  code.clamp_and_store(1, code(TopAdd, a, slope, offset), layer.op<Binary>().limits(layer.output()),
                       kShift);
}

// Around a lanes::Map that does the `depth` innermost loops.
Kernel map_kernel(const Layer& layer, const Broadcast& loops, int depth, const Routine& loop) {
  const int64_t count = loops.inner(depth - 1).count;
  Kernel kernel =
      priced_by_rows(layer, loop, count,
                     {.header = "lanes/elementwise.h",
                      .function = fmt::format("lanes::binary<{}>", loops.rank() > depth),
                      .params_type = "lanes::Binary",
                      .params = {{"walk", loops.walk(depth)}, {"loop", loop}},
                      .inputs = {0, 1}});
  if (loops.rank() == depth) return kernel;
  const int64_t calls = layer.output().elements() / count / (depth == 2 ? loops.inner().count : 1);
  kernel.cycles_per_call = glue_cycles(layer.target, 35);
  kernel.cycles = calls * loop.cycles(count) + cycles_of(layer, calls + 1, cost::kWalkStep);
  return kernel;
}

// A constant with a few channels, such as the mean of an image's three, makes runs too short for
// vectors. How many times over to store it, if input `side` is such a one.
int64_t tile_repeats(const Layer& layer, const Broadcast& loops, int side) {
  constexpr int64_t kLongestTile = 96;
  const int64_t channels = loops.inner().count;
  if (!layer.constant(side) || loops.rank() != 2 || layer.input(side).elements() != channels ||
      loops.inner().strides.at(side) == 0 ||
      layer.input(1 - side).elements() != layer.output().elements()) {
    return 1;
  }
  int64_t repeats = std::max<int64_t>(kLongestTile / channels, 1);
  while (loops.inner(1).count % repeats != 0) --repeats;
  return repeats;
}

Lowering lower_tuned_binary(const Layer& layer, InstructionSet set) {
  const auto& op = layer.op<Binary>();
  const TensorType& output = layer.output();
  const bool divides = op.kind == Binary::Kind::Div;
  if (divides && output.is_float()) return Refusal{"cannot divide"};
  if (divides && op.scaling(layer.input(0), layer.input(1), output).output.mantissa == 0)
    return Refusal{"needs quotients that are not all zero"};
  const Broadcast loops(layer.input(0).shape, layer.input(1).shape);
  const int depth = std::min(loops.rank(), 2);
  const int64_t channels = loops.inner().count;
  const int lane_bits = op.role(0) == InputRole::Shared ? lanes::bits_of(output.dtype) : 32;
  for (const int side : {0, 1}) {
    const Shape shape{tile_repeats(layer, loops, side), channels};
    if (shape[0] == 1 || divides) continue;
    const int64_t length = element_count(shape);
    const Array tile =
        gathered(layer.constant(side).value(), shape, strided_offsets(shape, Shape{0, 1}));
    Kernel kernel = unary_kernel(
        layer, set,
        {.streams = {{layer.input(1 - side).dtype, length}, {output.dtype, length}, {tile.dtype()}},
         .length = length,
         .lane_bits = lane_bits},
        tile, binary_body(layer, side == 0));
    kernel.inputs = {1 - side};
    return kernel;
  }
  const StridedLoop& counted = loops.inner(depth - 1);
  const auto stream = [&](int side) {
    return lanes::Stream{layer.input(side).dtype, counted.strides.at(side),
                         loops.inner().strides.at(side) != 0};
  };
  lanes::LoopShape shape{
      .type = "Map",
      .streams = {stream(0), {output.dtype, channels}, stream(1)},
      .length = depth == 2 ? channels : 0,
      .count = loops.rank() > depth ? counted.count : typical_count(layer, counted.count),
      .lane_bits = lane_bits,
      .interleaves = depth == 2 && is_short_run(channels)};
  const auto around = [&](const Routine& loop) {
    return by_runs(map_kernel(layer, loops, depth, loop), set, shape, counted.count);
  };
  if (const auto loop = narrow_product(layer, set, shape)) return around(*loop);
  // Fewer quotients do not repay the flash of the slopes.
  const double fewest = 64 * layer.target.byte_price();
  const auto slopes = divides && output.elements() >= fewest ? fit_slopes(layer) : std::nullopt;
  if (!slopes) return around(write_loop(layer, set, shape, binary_body(layer, false)));
  shape.type = "MapByTable";
  shape.streams[2].dtype = DType::Bool;
  shape.other_arguments = 1;
  Kernel kernel = around(
      write_loop(layer, set, shape, [&](Lanes& code) { divide_by_slopes(code, layer, set); }));
  kernel.params_type = "lanes::BinaryByTable";
  kernel.params.push_back({"table", table(*slopes)});
  return kernel;
}

}  // namespace

KernelList binary_kernels() {
  return with_tuned("binary", {"binary"}, "any broadcast; int8, int16, int32 or float",
                    lower_portable_binary, "any broadcast; int8 or int16", lower_tuned_binary,
                    "any broadcast; no division");
}

}  // namespace thimble::arithmetic
