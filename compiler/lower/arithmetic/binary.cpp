#include "compiler/ops/binary.h"

#include <array>

#include "compiler/lower/arithmetic/broadcast.h"
#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/arithmetic/linear_sum.h"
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
    return {fmt::format("LinearSum<{}>", sum->mantissa != 0),
            {{"a_weight", sum->a_weight},
             {"b_weight", sum->b_weight},
             {"offset", sum->offset},
             {"mantissa", sum->mantissa},
             {"shift", sum->shift},
             {"lowest", clamp.lowest},
             {"highest", clamp.highest}},
            30};
  }
  const Binary::Scaling scaling = op.scaling(layer.input(0), layer.input(1), output);
  return {fmt::format("Scaled<{}>", kind),
          {{"a_zero_point", layer.input(0).zero_point()},
           {"b_zero_point", layer.input(1).zero_point()},
           {"a_unit", 1 << scaling.shift},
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

}  // namespace

KernelList binary_kernels() {
  return {{.name = "scalar.binary",
           .ops = {"binary"},
           .accepts = "any broadcast; int8, int16, int32 or float",
           .lower = lower_portable_binary,
           .takes_float = true}};
}

}  // namespace thimble::arithmetic
