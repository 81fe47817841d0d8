#include "compiler/ops/norm.h"

#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/fields.h"

namespace thimble::arithmetic {
namespace {

Norm::Scaling norm_scaling(const Layer& layer) {
  return layer.op<Norm>().scaling(layer.input(), layer.constant(1).value(),
                                  layer.constant(2).value(), layer.output());
}

Fields moments_fields(const Layer& layer, const Norm::Scaling& scaling) {
  const auto& op = layer.op<Norm>();
  return {{"count", op.split(layer.input().shape).count()},
          {"centres", op.kind != Norm::Kind::Rms},
          {"origin", layer.input().zero_point()},
          {"fraction_bits", scaling.fraction_bits},
          {"epsilon", scaling.epsilon},
          {"to_mean", multiplier_fields(scaling.mean)}};
}

// The loop over groups, around a struct that normalizes one.
Kernel norm_kernel(const Layer& layer, std::string header, const Policy& group) {
  const auto& op = layer.op<Norm>();
  const TensorType& input = layer.input();
  const Norm::Split split = op.split(input.shape);
  const bool by_rows = op.row_window({&input, 1}, 0).has_value();
  Kernel kernel = in_order(
      layer,
      {.header = std::move(header),
       .function = "scalar::norm",
       .params_type = group.inside("scalar::Norm"),
       .params = {{"shape", Fields{{"sets", split.sets / (by_rows ? row_count(input.shape) : 1)},
                                   {"positions", split.positions},
                                   {"groups", split.groups},
                                   {"channels", split.channels}}},
                  {"group", group.fields}},
       .cycles = for_each_element(input, group.cycles + 150 / static_cast<double>(split.count()))});
  if (!by_rows) kernel.rows = RowMode::Whole;
  return kernel;
}

Lowering lower_portable_norm(const Layer& layer) {
  const auto& op = layer.op<Norm>();
  if (layer.output().is_float()) {
    Kernel kernel = norm_kernel(
        layer, "scalar/float_layers.h",
        {"FloatNorm", {{"centres", op.kind != Norm::Kind::Rms}, {"epsilon", op.epsilon}}, 60});
    kernel.function = "scalar::float_norm";
    kernel.inputs = {0, 1, 2};
    kernel.in_place = layer.constant(1) && layer.constant(2);
    return kernel;
  }
  const std::vector<bool> constant{false, layer.constant(1).has_value(),
                                   layer.constant(2).has_value()};
  if (auto obstacle = op.integer_obstacle(layer.graph.types(layer.node.inputs), constant)) {
    return Refusal{*obstacle};
  }
  const Norm::Scaling scaling = norm_scaling(layer);
  return norm_kernel(layer, "scalar/norm.h",
                     {"IntegerNorm",
                      {{"moments", moments_fields(layer, scaling)},
                       {"gains", table(scaling.gains)},
                       {"biases", table(scaling.biases)},
                       {"shift", scaling.shift}},
                      36});
}

}  // namespace

KernelList norm_kernels() {
  return {{.name = "scalar.norm",
           .ops = {"norm"},
           .accepts = "layer, RMS or group norm; int8, int16 or float",
           .lower = lower_portable_norm,
           .takes_float = true}};
}

}  // namespace thimble::arithmetic
