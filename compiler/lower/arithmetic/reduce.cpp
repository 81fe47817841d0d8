#include <limits>

#include "compiler/lower/arithmetic/floats/real.h"
#include "compiler/lower/arithmetic/lanes/columns.h"
#include "compiler/lower/arithmetic/reduction.h"
#include "compiler/lower/fields.h"

namespace thimble::arithmetic {
namespace {

// What a total of floats is multiplied by.
float float_factor(const Layer& layer, const Reduction& reduction) {
  return layer.op<Reduce>().kind == Reduce::Kind::Mean ? 1 / static_cast<float>(reduction.count)
                                                       : 1;
}

// Its cycles are those of finishing the outputs.
Policy portable_reducer(const Layer& layer, const Reduction& reduction) {
  const double plain = for_each_output(layer, cost::kPlainTotal);
  const TensorType& input = layer.input();
  if (reduction.kind != Reduce::Kind::Sum) {
    const bool greatest = reduction.kind == Reduce::Kind::Max;
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    const Value lowest = input.is_float() ? Value(-kInfinity) : reduction.clamp.lowest;
    const Value highest = input.is_float() ? Value(kInfinity) : reduction.clamp.highest;
    return {fmt::format("Extreme<{}, {}>", input.is_float() ? "float" : "int32_t", greatest),
            {{"start", greatest ? lowest : highest}, {"limit", greatest ? highest : lowest}},
            plain};
  }
  if (input.is_float()) {
    return {
        "PlainSum<float>", {{"start", 0.0F}, {"factor", float_factor(layer, reduction)}}, plain};
  }
  if (!input.is_quantized()) return {"PlainSum<uint32_t>", {{"start", 0}, {"factor", 1}}, plain};
  const bool divides = reduction.divisor != 0;
  return {divides ? "DividedSum" : "ScaledSum",
          {{"start", reduction.start},
           divides ? Field{"divisor", reduction.divisor}
                   : Field{"factor", multiplier_fields(reduction.factor)},
           {"output", output_stage_fields(reduction.zero_point, reduction.clamp)}},
          for_each_output(layer, cost::kScaledTotal)};
}

Lowering lower_portable_reduce(const Layer& layer) {
  const auto found = as_reduction(layer);
  if (const auto* refusal = std::get_if<Refusal>(&found)) return *refusal;
  const auto& reduction = std::get<Reduction>(found);
  const Operations& term = layer.input().is_float()                ? cost::kFloatTerm
                           : reduction.kind == Reduce::Kind::Sum   ? cost::kSumTerm
                           : reduction.kind < Reduce::Kind::ArgMax ? cost::kExtremeTerm
                                                                   : cost::kIndexTerm;
  const Policy reducer = portable_reducer(layer, reduction);
  Kernel kernel{"scalar/reduce.h",
                reduction.rows == RowMode::Accumulate ? "scalar::accumulate" : "scalar::reduce",
                reducer.inside("scalar::Reduce"),
                {{"shape", reduction.shape()}, {"reducer", reducer.fields}}};
  if (reduction.kind >= Reduce::Kind::ArgMax) {
    const bool greatest = reduction.kind == Reduce::Kind::ArgMax;
    kernel = {kernel.header, fmt::format("scalar::extreme_index<{}>", greatest),
              "scalar::ReduceShape", reduction.shape()};
  }
  kernel.cycles = cycles_of(layer, layer.input().elements(), term) + reducer.cycles;
  kernel.cycles_per_call += glue_cycles(layer.target, 12) * reduction.split.inner;
  return reduction.around(kernel, DType::Int32);
}

// Stores the output of a total in stream 1.
void finish_reduction(Lanes& code, const Layer& layer, const Reduction& reduction, Lane total) {
  if (layer.input().is_float()) {
    Reals f{code};
    return f.store(1, f.multiply(Real(total), float_factor(layer, reduction)));
  }
  if (reduction.kind != Reduce::Kind::Sum) return code.clamp_and_store(1, total, reduction.clamp);
  code.finish(1, code(Add, total, static_cast<int32_t>(reduction.start)),
              largest_sum(layer.input(), reduction.count), reduction.factor, reduction.zero_point,
              reduction.clamp);
}

// Each output is the total of one run of the loop.
Kernel reduce_by_lines(const Layer& layer, const Reduction& reduction, InstructionSet set,
                       int lane_bits, const lanes::Body& body) {
  const TensorType& input = layer.input();
  const auto [outer, extent, inner] = reduction.split;
  const int64_t lines = layer.output().elements();
  const bool by_rows = reduction.rows == RowMode::Output;
  const lanes::LoopShape shape{
      .type = "LineTotals",
      .streams = {{input.dtype, inner == 1 ? extent : 1}, {layer.output().dtype, 1, false}},
      .length = extent,
      .count = inner == 1 ? lines : inner,
      .lane_bits = lane_bits,
      .elements = input.elements(),
      .stride = inner,
      .interleaves = inner > 1 || is_short_run(extent)};
  const Routine loop = write_loop(layer, set, shape, body);
  Kernel kernel{"lanes/reduce.h", "lanes::reduce_lines", "lanes::ReduceLines"};
  kernel.params = {{"shape", reduction.shape()}, {"loop", loop}};
  const int64_t calls = lines / shape.count;
  kernel.cycles = calls * loop.cycles(shape.count) + cycles_of(layer, calls, cost::kRoutineCall) +
                  cycles_of(layer, 1, cost::kKernelCall);
  if (by_rows && inner == 1)
    kernel.cycles_per_call += loop.cycles(outer) - kernel.cycles * outer / lines;
  return reduction.around(kernel, input.dtype);
}

// The least of keys that have the code above the position gives the first extreme.
Lowering index_of_extreme(const Layer& layer, const Reduction& reduction, InstructionSet set) {
  if (layer.input().is_float()) return Refusal{"finds no index among floats"};
  const int bits = 31 - lanes::bits_of(layer.input().dtype);
  if (reduction.count > int64_t{1} << bits)
    return Refusal{fmt::format("needs at most 2^{} values for an index", bits)};
  const int32_t weight = (reduction.kind == Reduce::Kind::ArgMax ? -1 : 1) << bits;
  return reduce_by_lines(layer, reduction, set, 32, [&](Lanes& code) {
    const Lane x = code.load(0);
    const Lane key = code(AddProduct, code.position(), x, weight);
    code.store(1, code(LowBits, code.total(lanes::Total::Least, key), bits));
  });
}

Lowering lower_tuned_reduce(const Layer& layer, InstructionSet set) {
  const auto found = as_reduction(layer);
  if (const auto* refusal = std::get_if<Refusal>(&found)) return *refusal;
  const auto& reduction = std::get<Reduction>(found);
  if (reduction.kind >= Reduce::Kind::ArgMax) return index_of_extreme(layer, reduction, set);
  if (reduction.divisor != 0) return Refusal{"averages too many values for one multiplication"};
  const int64_t channels = reduction.split.inner;
  const bool accumulates = reduction.rows == RowMode::Accumulate;
  const bool sums = reduction.kind == Reduce::Kind::Sum;
  using enum lanes::Total;
  const lanes::Total total = sums ? Sum : reduction.kind == Reduce::Kind::Max ? Greatest : Least;
  const lanes::Columns columns(total, layer.input().dtype, reduction.count, channels, channels);
  if (channels == 1 && !accumulates) {
    return reduce_by_lines(layer, reduction, set, lanes::bits_of(columns.input), [&](Lanes& code) {
      if (layer.input().is_float()) {
        // A run's total is in a core register, which cannot be scaled, so its terms are.
        Reals f{code};
        return f.store(1, f.total(total, f.multiply(f.load(0), float_factor(layer, reduction))));
      }
      finish_reduction(code, layer, reduction, code.total(total, code.load(0)));
    });
  }

  const Routine gather = columns.write(layer.target, set);
  Kernel kernel{"lanes/reduce.h", accumulates ? "lanes::accumulate" : "lanes::reduce",
                "lanes::Reduce"};
  kernel.params = {{"shape", reduction.shape()}, {"columns", gather}};
  kernel.scratch_bytes = channels * byte_size(columns.totals);
  const int64_t calls = layer.output().elements() / channels;
  kernel.cycles =
      calls * gather.cycles(reduction.count) + cycles_of(layer, 2 * calls, cost::kRoutineCall);
  if (accumulates) kernel.cycles_per_call = glue_cycles(layer.target, 25) + cycles_of(gather, 1, 0);
  lanes::LoopShape shape{"Finish", {{columns.totals}, {layer.output().dtype}}, 0, channels};
  if (!sums) shape.lane_bits = lanes::bits_of(columns.totals);
  const Routine finish = write_loop(layer, set, shape, [&](Lanes& code) {
    finish_reduction(code, layer, reduction, code.load(0));
  });
  kernel.params.push_back({"finish", finish});
  kernel.cycles += calls * finish.cycles();
  return reduction.around(kernel, columns.totals);
}

}  // namespace

KernelList reduce_kernels() {
  return with_tuned(
      "reduce", {"reduce", "pool2d"}, "any adjacent axes and any type; a pool over its whole image",
      lower_portable_reduce, "any adjacent axes of int8 or int16; a pool over its whole image",
      lower_tuned_reduce, "sums, means and extremes over any adjacent axes");
}

}  // namespace thimble::arithmetic
