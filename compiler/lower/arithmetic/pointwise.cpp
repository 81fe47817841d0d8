#include "compiler/ops/pointwise.h"

#include <fmt/format.h>

#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/fields.h"

namespace thimble::arithmetic {
namespace {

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

}  // namespace

KernelList pointwise_kernels() {
  return {{.name = "scalar.pointwise",
           .ops = {"pointwise"},
           .accepts = "int8 by a table; int16 by a rescale or an interpolated table; float",
           .lower = lower_portable_pointwise,
           .takes_float = true}};
}

}  // namespace thimble::arithmetic
