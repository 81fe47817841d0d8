#include "compiler/ops/cumulative_sum.h"

#include "compiler/lower/along_lines.h"
#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/fields.h"
#include "compiler/lower/signal/lowerings.h"

namespace thimble {
namespace {

Kernel by_single_rows(Kernel kernel) {
  if (kernel.rows == RowMode::Output) kernel.rows_per_pass = 1;
  return kernel;
}

std::optional<Refusal> sum_obstacle(const Layer& layer) {
  const TensorType& x = layer.input();
  if (x.dtype != layer.output().dtype) return Refusal{"needs operands of one type"};
  if (!x.is_quantized()) return std::nullopt;
  const auto obstacle = layer.op<CumulativeSum>().integer_obstacle({&x, 1}, {});
  return obstacle ? std::optional(Refusal{*obstacle}) : std::nullopt;
}

Lowering lower_portable_sum(const Layer& layer) {
  const auto& op = layer.op<CumulativeSum>();
  const TensorType& x = layer.input();
  if (auto obstacle = sum_obstacle(layer)) return *obstacle;
  const auto [shift, multiplier] =
      x.is_quantized() ? op.scaling(x, layer.output()) : CumulativeSum::Scaling{};
  Operations each{.plain = 5, .loads = 1, .stores = 1, .branches = 1};
  if (x.is_float()) each.floats = 1;
  if (x.is_quantized())
    each = {.plain = 22, .loads = 3, .stores = 1, .top_multiplies = 1, .branches = 1};
  return by_single_rows(
      along_lines(layer, op.axis,
                  {.header = "scalar/cumulative_sum.h",
                   .function = fmt::format("scalar::cumulative_sum<{}>", c_type(x.dtype)),
                   .params_type = "scalar::CumulativeSum",
                   .params = {{"exclusive", op.exclusive},
                              {"reverse", op.reverse},
                              {"input_zero_point", zero_point_or_zero(x)},
                              {"shift", shift},
                              {"multiplier", multiplier_fields(multiplier)},
                              {"stage", whole_stage_fields(layer.output())}},
                   .in_place = true,
                   .cycles = cycles_of(layer, 1, cost::kStep) + for_each_output(layer, each) +
                             cycles_of(layer, x.elements() / std::max<int64_t>(x.shape[op.axis], 1),
                                       cost::kPlainTotal)}));
}

Lowering lower_tuned_sum(const Layer& layer, InstructionSet set) {
  using namespace arithmetic;
  enum Argument : uint8_t { kInput, kOutput, kSums };
  constexpr int64_t kMostChunk = 128;
  const auto& op = layer.op<CumulativeSum>();
  const TensorType &x = layer.input(), &y = layer.output();
  if (auto obstacle = sum_obstacle(layer)) return *obstacle;
  if (x.elements() == 0) return Refusal{"its output is empty"};
  const auto [outer, extent, inner] = movement::split_at(x.shape, op.axis);
  const bool across = inner > 1;
  const int64_t length = across ? inner : extent;
  const int64_t chunk = std::min(length, kMostChunk);
  const CumulativeSum::Scaling scaling = op.scaling(x, y);
  const int64_t largest = extent * (x.dtype == DType::Int16 ? -INT16_MIN : UINT8_MAX);
  const lanes::LoopShape shape{
      .type = "AddAndScale", .streams = {{x.dtype}, {y.dtype}, {DType::Int32}}, .count = chunk};
  const Routine loop = write_loop(layer, set, shape, [&](Lanes& code) {
    const Lane before = code.load(kSums);
    const auto after = [&] {
      return code(Add, before, code(Add, code.load(kInput), -x.zero_point()));
    };
    const Lane next = across || !op.exclusive ? after() : before;
    if (across) code.store(kSums, next);
    code.finish(kOutput, code(ShiftLeft, op.exclusive ? before : next, scaling.shift),
                largest << scaling.shift, scaling.multiplier, y.zero_point(),
                lanes::whole_range(y.dtype));
  });
  const auto call = [&](int64_t count) {
    return count == 0 ? 0
                      : machine::glue_cycles(layer.target, across ? 10 : 35) + loop.cycles(count);
  };
  const Operations each =
      across ? Operations{.plain = 2, .stores = 1, .branches = 1}
             : Operations{.plain = 2.75, .loads = 1, .stores = 1, .branches = 0.25};
  const int64_t runs = x.elements() / length, whole_chunks = length / chunk;
  const std::string type(c_type(x.dtype));
  return by_single_rows(along_lines(
      layer, op.axis,
      {.header = "lanes/cumulative_sum.h",
       .function = across
                       ? fmt::format("lanes::sum_across_lines<{}>", type)
                       : fmt::format("lanes::sum_along_lines<{}, {}>", type, op.reverse ? -1 : 1),
       .params_type = "lanes::CumulativeSum",
       .params = {{"reverse", op.reverse},
                  {"input_zero_point", x.zero_point()},
                  {"chunk", chunk},
                  {"loop", loop}},
       .scratch_bytes = 4 * chunk,
       .in_place = true,
       .cycles = cycles_of(layer, 1, cost::kStep) + cycles_of(layer, outer * length, each) +
                 runs * (whole_chunks * call(chunk) + call(length % chunk))}));
}

}  // namespace

KernelList cumulative_sum_kernels() {
  return arithmetic::with_tuned("cumulative_sum", {"cumulative_sum"},
                                "any axis; int8, int16, int32 or float", lower_portable_sum,
                                "any axis; int8 or int16", lower_tuned_sum);
}

}  // namespace thimble
