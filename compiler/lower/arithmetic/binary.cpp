#include "compiler/ops/binary.h"

#include <array>

#include "compiler/lower/arithmetic/armv6m_sum.h"
#include "compiler/lower/arithmetic/broadcast.h"
#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/arithmetic/lanes/loop.h"
#include "compiler/lower/arithmetic/linear_sum.h"
#include "compiler/lower/arithmetic/reduction.h"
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
    return {fmt::format("Plain<{}, float>", kind),
            {{"alpha", op.alpha}, {"lowest", op.clamp.min}, {"highest", op.clamp.max}},
            30};
  }
  const CodeRange clamp = op.limits(output);
  if (!output.is_quantized() || op.role(0) == InputRole::Shared) {
    return {fmt::format("Plain<{}, int32_t>", kind),
            {{"alpha", static_cast<int32_t>(op.alpha)},
             {"lowest", clamp.lowest},
             {"highest", clamp.highest}},
            20};
  }
  if (const auto sum = fit_linear_sum(op, layer.input(0), layer.input(1), output)) {
    return {"LinearSum",
            {{"a_weight", sum->a_weight},
             {"b_weight", sum->b_weight},
             {"offset", sum->offset},
             {"shift", sum->shift},
             {"lowest", clamp.lowest},
             {"highest", clamp.highest}},
            34};
  }
  const Binary::Scaling scaling = op.scaling(layer.input(0), layer.input(1), output);
  return {fmt::format("Scaled<{}>", kind),
          {{"a_zero_point", layer.input(0).zero_point()},
           {"b_zero_point", layer.input(1).zero_point()},
           {"unit", 1 << scaling.shift},
           {"b_sign", scaling.subtracts ? -1 : 1},
           {"a_factor", multiplier_fields(scaling.a)},
           {"b_factor", multiplier_fields(scaling.b)},
           {"factor", multiplier_fields(scaling.output)},
           {"output", output_stage_fields(output.zero_point(), clamp)}},
          op.kind == Binary::Kind::Div ? 150.0 : 70.0};
}

Lowering lower_portable_binary(const Layer& layer) {
  const Broadcast loops(layer.input(0).shape, layer.input(1).shape);
  const Policy combiner = portable_combiner(layer);
  return in_order(layer, {.header = "scalar/binary.h",
                          .function = fmt::format("scalar::binary<{}>", loops.rank() > 1),
                          .params_type = combiner.inside("scalar::Binary"),
                          .params = {{"walk", loops.walk(1)},
                                     {"a_step", loops.inner().strides[0]},
                                     {"b_step", loops.inner().strides[1]},
                                     {"combine", combiner.fields}},
                          .inputs = {0, 1},
                          .cycles = for_each_element(layer.output(), combiner.cycles)});
}

// The body of a lanes::Map for quantized operands.
class BinaryBody {
 public:
  // With `swapped`, the routine gets b first.
  BinaryBody(const Layer& layer, bool swapped)
      : swapped_(swapped),
        op_(layer.op<Binary>()),
        types_{layer.input(0), layer.input(1)},
        output_(layer.output()),
        clamp_(op_.limits(output_)),
        scaling_(op_.scaling(types_[0], types_[1], output_)),
        linear_(fit_linear_sum(op_, types_[0], types_[1], output_)) {}

  void operator()(lanes::Lanes& code) const {
    using enum lanes::Operation;
    const lanes::Operand a = code.load(kLeft, swapped_ ? 2 : 0);
    const lanes::Operand b = code.load(kRight, swapped_ ? 0 : 2);
    if (op_.role(0) == InputRole::Shared) {
      code.compute(op_.kind == Binary::Kind::Minimum ? Minimum : Maximum, kLeft, a, b);
      return code.store(kOutput, kLeft, 0, clamp_);
    }
    if (linear_) {
      code.affine(kLeft, a, linear_->a_weight, linear_->offset);
      code.compute(MultiplyAdd, kLeft, b, linear_->b_weight);
      return code.store(kOutput, kLeft, linear_->shift, clamp_);
    }
    const lanes::Operand x = code.plus(kLeft, a, -types_[0].zero_point());
    const lanes::Operand y = code.plus(kRight, b, -types_[1].zero_point());
    if (op_.kind == Binary::Kind::PRelu) return prelu(code, x, y);
    int64_t bound = reach(0) * reach(1);
    if (op_.kind == Binary::Kind::Mul) {
      code.compute(Multiply, kLeft, x, y);
    } else {
      const auto align = [&](lanes::Temp to, lanes::Operand from, int side, Multiplier factor) {
        // The shift to the left comes first, and the factor's own, to the right, last.
        code.rescale(to, from, reach(side), {factor.mantissa, scaling_.shift});
        if (factor.exponent == 0) return;
        code.compute(AddSign, to, to);
        code.compute(ShiftRightRounding, to, to, -factor.exponent);
      };
      align(kLeft, x, 0, scaling_.a);
      align(kRight, y, 1, scaling_.b);
      code.compute(scaling_.subtracts ? Subtract : Add, kLeft, kLeft, kRight);
      bound = ((reach(0) + reach(1)) << scaling_.shift) / 2 + 2;
      if (op_.kind == Binary::Kind::SquaredDifference) {
        code.compute(Multiply, kLeft, kLeft, kLeft);
        bound *= bound;
      }
    }
    code.finish(kOutput, kLeft, kLeft, bound, scaling_.output, output_.zero_point(), clamp_);
  }

 private:
  static constexpr int kOutput = 1;
  static constexpr lanes::Temp kLeft{0};
  static constexpr lanes::Temp kRight{1};

  int64_t reach(int side) const { return largest_sum(types_.at(side), 1); }

  // One of the two parts is zero.
  void prelu(lanes::Lanes& code, lanes::Operand x, lanes::Operand slope) const {
    using enum lanes::Operation;
    const lanes::Temp negative{2};
    code.compute(NegativePart, negative, x);
    code.compute(Subtract, kLeft, x, negative);
    code.compute(Multiply, negative, negative, slope);
    code.rescale(negative, negative, reach(0) * reach(1), scaling_.output);
    code.rescale(kLeft, kLeft, reach(0), scaling_.a);
    code.compute(Add, kLeft, kLeft, negative);
    code.plus(kLeft, kLeft, output_.zero_point());
    code.store(kOutput, kLeft, 0, clamp_);
  }

  bool swapped_;
  const Binary& op_;
  std::array<TensorType, 2> types_;
  const TensorType& output_;
  CodeRange clamp_;
  Binary::Scaling scaling_;
  std::optional<LinearSum> linear_;
};

// Around a lanes::Map that does the `depth` innermost loops.
Kernel map_kernel(const Layer& layer, const Broadcast& loops, int depth, const lanes::Loop& loop) {
  const int64_t counted = layer.output().elements() / (depth == 2 ? loops.inner().extent : 1);
  const int64_t calls = loops.rank() > depth ? counted / loops.inner(depth - 1).extent : 1;
  return in_order(layer,
                  {.header = "lanes/elementwise.h",
                   .function = fmt::format("lanes::binary<{}>", loops.rank() > depth),
                   .params_type = "lanes::Binary",
                   .params = {{"walk", loops.walk(depth)}, {"loop", loop.routine("binary", "Map")}},
                   .inputs = {0, 1},
                   .cycles = static_cast<double>(calls) * (loop.cycles(counted / calls) + 20),
                   .cycles_per_call = loop.cycles_per_call + 40});
}

// A constant with a few channels, such as the mean of an image's three, makes runs too short for
// vectors. How many times over to store it, if input `side` is such a one.
int64_t tile_repeats(const Layer& layer, const Broadcast& loops, int side) {
  constexpr int64_t kLongestTile = 96;
  const int64_t channels = loops.inner().extent;
  if (!layer.constant(side) || loops.rank() != 2 || layer.input(side).elements() != channels ||
      loops.inner().strides.at(side) == 0 ||
      layer.input(1 - side).elements() != layer.output().elements()) {
    return 1;
  }
  int64_t repeats = std::max<int64_t>(kLongestTile / channels, 1);
  while (loops.inner(1).extent % repeats != 0) --repeats;
  return repeats;
}

Kernel tiled_kernel(const Layer& layer, const Broadcast& loops, int side, int64_t repeats,
                    InstructionSet set, int lane_bits) {
  const int64_t channels = loops.inner().extent;
  const int64_t length = repeats * channels;
  const Shape shape{repeats, channels};
  const Array tile =
      gathered(layer.constant(side).value(), shape, strided_offsets(shape, Shape{0, 1}));
  const lanes::Loop loop =
      lanes::write_loop(set,
                        {.streams = {{layer.input(1 - side).dtype, true, length},
                                     {layer.output().dtype, true, length},
                                     {tile.dtype()}},
                         .length = length,
                         .lane_bits = lane_bits},
                        BinaryBody(layer, side == 0));
  return in_order(layer, {.header = "lanes/elementwise.h",
                          .function = "lanes::pointwise",
                          .params_type = "lanes::Pointwise",
                          .params = {{"row_size", loops.inner(1).extent / repeats},
                                     {"table", tile},
                                     {"loop", loop.routine("binary", "Map")}},
                          .inputs = {1 - side},
                          .cycles = loop.cycles(layer.output().elements() / length),
                          .cycles_per_call = loop.cycles_per_call + 30});
}

Lowering lower_tuned_binary(const Layer& layer, InstructionSet set) {
  const auto& op = layer.op<Binary>();
  const TensorType& output = layer.output();
  if (op.kind == Binary::Kind::Div) return Refusal{"takes no division"};
  const Broadcast loops(layer.input(0).shape, layer.input(1).shape);
  const int depth = std::min(loops.rank(), 2);
  const auto stream = [&](int side) {
    return lanes::Stream{layer.input(side).dtype, loops.inner().strides.at(side) != 0,
                         loops.inner(depth - 1).strides.at(side)};
  };
  lanes::LoopShape shape{
      .streams = {stream(0), {output.dtype, true, loops.inner().extent}, stream(1)}};
  if (depth == 2) shape.length = loops.inner().extent;
  if (op.role(0) == InputRole::Shared) shape.lane_bits = lanes::bits_of(output.dtype);
  for (const int side : {0, 1}) {
    if (const int64_t repeats = tile_repeats(layer, loops, side); repeats > 1) {
      return tiled_kernel(layer, loops, side, repeats, set, shape.lane_bits);
    }
  }
  return map_kernel(layer, loops, depth, lanes::write_loop(set, shape, BinaryBody(layer, false)));
}

Lowering lower_armv6m_binary(const Layer& layer) {
  const auto& op = layer.op<Binary>();
  const Broadcast loops(layer.input(0).shape, layer.input(1).shape);
  if (loops.inner().strides != std::array<int64_t, 2>{1, 1}) {
    return Refusal{"needs operands whose last axes are equal"};
  }
  const auto sum = fit_linear_sum(op, layer.input(0), layer.input(1), layer.output());
  if (!sum) return Refusal{"needs an int8 sum or difference that has a linear form"};
  return map_kernel(layer, loops, 1, {armv6m_sum(*sum, op.limits(layer.output())), 30, 19});
}

}  // namespace

KernelList binary_kernels() {
  KernelList list =
      with_tuned({.name = "scalar.binary",
                  .ops = {"binary"},
                  .accepts = "any broadcast; int8, int16, int32 or float",
                  .lower = lower_portable_binary,
                  .takes_float = true},
                 "any broadcast; int8 or int16; all but division", lower_tuned_binary);
  list.push_back({.name = "armv6m.binary",
                  .ops = {"binary"},
                  .set = InstructionSet::Armv6M,
                  .accepts = "int8 add or sub; equal last axes",
                  .lower = lower_armv6m_binary});
  return list;
}

}  // namespace thimble::arithmetic
