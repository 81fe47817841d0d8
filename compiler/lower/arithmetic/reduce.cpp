#include <limits>

#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/arithmetic/reduction.h"
#include "compiler/lower/fields.h"

namespace thimble::arithmetic {
namespace {

// Its cycles are for each output.
Policy portable_reducer(const Layer& layer, const Reduction& reduction) {
  const TensorType& input = layer.input();
  if (reduction.kind != Reduce::Kind::Sum) {
    const bool greatest = reduction.kind == Reduce::Kind::Max;
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    const Value lowest = input.is_float() ? Value(-kInfinity) : reduction.clamp.lowest;
    const Value highest = input.is_float() ? Value(kInfinity) : reduction.clamp.highest;
    return {fmt::format("Extreme<{}, {}>", input.is_float() ? "float" : "int32_t", greatest),
            {{"start", greatest ? lowest : highest}, {"limit", greatest ? highest : lowest}},
            20};
  }
  if (input.is_float()) {
    const bool mean = layer.op<Reduce>().kind == Reduce::Kind::Mean;
    return {"PlainSum<float>",
            {{"start", 0.0F}, {"factor", mean ? 1 / static_cast<float>(reduction.count) : 1}},
            20};
  }
  if (!input.is_quantized()) return {"PlainSum<uint32_t>", {{"start", 0}, {"factor", 1}}, 20};
  const bool divides = reduction.divisor != 0;
  return {divides ? "DividedSum" : "ScaledSum",
          {{"start", reduction.start},
           divides ? Field{"divisor", reduction.divisor}
                   : Field{"factor", multiplier_fields(reduction.factor)},
           {"output", output_stage_fields(reduction.zero_point, reduction.clamp)}},
          50};
}

Lowering lower_portable_reduce(const Layer& layer) {
  const auto found = as_reduction(layer);
  if (const auto* refusal = std::get_if<Refusal>(&found)) return *refusal;
  const auto& reduction = std::get<Reduction>(found);
  Kernel kernel = reduction.kernel(DType::Int32);
  kernel.header = "scalar/reduce.h";
  kernel.cycles = for_each_element(layer.input(), 8);
  if (reduction.kind >= Reduce::Kind::ArgMax) {
    kernel.function =
        fmt::format("scalar::extreme_index<{}>", reduction.kind == Reduce::Kind::ArgMax);
    kernel.params_type = "scalar::ReduceShape";
    kernel.params = reduction.shape_fields();
    return kernel;
  }
  const Policy reducer = portable_reducer(layer, reduction);
  kernel.function = reduction.rows == RowMode::Accumulate ? "scalar::accumulate" : "scalar::reduce";
  kernel.params_type = reducer.inside("scalar::Reduce");
  kernel.params = {{"shape", reduction.shape_fields()}, {"reducer", reducer.fields}};
  kernel.cycles += for_each_element(layer.output(), reducer.cycles);
  kernel.cycles_per_call += 15 * static_cast<double>(reduction.split.inner);
  return kernel;
}

}  // namespace

KernelList reduce_kernels() {
  return {{.name = "scalar.reduce",
           .ops = {"reduce", "pool2d"},
           .accepts = "any adjacent axes and any type; a pool over its whole image",
           .lower = lower_portable_reduce,
           .takes_float = true}};
}

}  // namespace thimble::arithmetic
