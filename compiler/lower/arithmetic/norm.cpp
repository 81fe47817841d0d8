#include "compiler/ops/norm.h"

#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/arithmetic/floats/lowerings.h"
#include "compiler/lower/arithmetic/line_passes.h"
#include "compiler/lower/arithmetic/norm_passes.h"

namespace thimble::arithmetic {
namespace {

bool goes_by_rows(const Layer& layer) {
  return layer.op<Norm>().row_window({&layer.input(), 1}, 0).has_value();
}

// A scalar::NormShape.
Fields norm_shape(const Layer& layer) {
  const Shape& input = layer.input().shape;
  const Norm::Split split = layer.op<Norm>().split(input);
  return {{"sets", split.sets / (goes_by_rows(layer) ? row_count(input) : 1)},
          {"positions", split.positions},
          {"groups", split.groups},
          {"channels", split.channels}};
}

Kernel with_row_mode(const Layer& layer, Kernel kernel) {
  if (!goes_by_rows(layer)) kernel.rows = RowMode::Whole;
  return kernel;
}

// The loop over groups, around a struct that normalizes one.
Kernel norm_kernel(const Layer& layer, std::string header, const Policy& group) {
  const TensorType& input = layer.input();
  const int64_t groups = input.elements() / layer.op<Norm>().split(input.shape).count();
  return with_row_mode(
      layer,
      in_order(layer, {.header = std::move(header),
                       .function = "scalar::norm",
                       .params_type = group.inside("scalar::Norm"),
                       .params = {{"shape", norm_shape(layer)}, {"group", group.fields}},
                       .cycles = group.cycles + cycles_of(layer, groups, cost::kDeviation)}));
}

Lowering lower_integer_norm(const Layer& layer, InstructionSet set) {
  const auto& op = layer.op<Norm>();
  const std::vector constant{false, layer.constant(1).has_value(), layer.constant(2).has_value()};
  if (auto obstacle = op.integer_obstacle(layer.graph.types(layer.node.inputs), constant))
    return Refusal{*obstacle};
  const TensorType& input = layer.input();
  const Norm::Split split = op.split(input.shape);
  const Norm::Scaling scaling =
      op.scaling(input, layer.constant(1).value(), layer.constant(2).value(), layer.output());
  const Fields moments{{"count", split.count()},
                       {"centres", op.kind != Norm::Kind::Rms},
                       {"origin", input.zero_point()},
                       {"fraction_bits", scaling.fraction_bits},
                       {"epsilon", scaling.epsilon}};
  Policy group{
      "IntegerNorm",
      {{"moments", moments}, {"gains", table(scaling.gains)}, {"biases", table(scaling.biases)}}};
  if (set == InstructionSet::Portable) {
    group.fields.push_back({"shift", scaling.shift});
    group.cycles = for_each_output(layer, cost::kStandardized) +
                   cycles_of(layer, input.elements() / split.channels, cost::kNormPosition);
    return norm_kernel(layer, "scalar/norm.h", group);
  }

  if (op.kind != Norm::Kind::Group) {
    if (split.channels >= 1 << 16) return Refusal{"needs lines of fewer than 2^16 values"};
    return with_row_mode(layer, norm_by_lines(layer, set, scaling));
  }
  if (split.positions >= 1 << 18) return Refusal{"needs fewer than 2^18 positions"};
  group.fields.insert(group.fields.begin(), {"shape", norm_shape(layer)});
  return with_row_mode(layer, norm_by_channels(layer, set, scaling, group.fields));
}

Lowering lower_portable_norm(const Layer& layer) {
  if (!layer.output().is_float()) return lower_integer_norm(layer, InstructionSet::Portable);
  const auto& op = layer.op<Norm>();
  Policy group{"FloatNorm", {{"centres", op.kind != Norm::Kind::Rms}, {"epsilon", op.epsilon}}};
  group.fields.insert(group.fields.end(), {{"gamma", null_pointer()}, {"beta", null_pointer()}});
  group.cycles = for_each_output(layer, cost::kFloatStandardized);
  Kernel kernel = norm_kernel(layer, "scalar/float_layers.h", group);
  kernel.function = "scalar::float_norm";
  kernel.inputs = {0, 1, 2};
  kernel.in_place = layer.constant(1) && layer.constant(2);
  return kernel;
}

Lowering lower_tuned_norm(const Layer& layer, InstructionSet set) {
  if (!layer.output().is_float()) return lower_integer_norm(layer, set);
  if (layer.op<Norm>().kind == Norm::Kind::Group || !layer.constant(1) || !layer.constant(2))
    return Refusal{"needs a layer or RMS norm with a constant weight and bias"};
  return with_row_mode(layer, float_norm_by_lines(layer));
}

}  // namespace

KernelList norm_kernels() {
  return heeding_budget(
      with_tuned("norm", {"norm"}, "layer, RMS or group norm; int8, int16 or float",
                 lower_portable_norm, "layer, RMS or group norm; int8 or int16", lower_tuned_norm,
                 "layer or RMS norm, with a constant weight and bias"));
}

}  // namespace thimble::arithmetic
