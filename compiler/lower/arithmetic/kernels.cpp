#include "compiler/lower/arithmetic/families.h"
#include "compiler/lower/registry.h"
#include "compiler/ops/reduce.h"

namespace thimble {

KernelList arithmetic::on_lanes(const std::string& x, const std::vector<std::string>& ops,
                                const std::string& accepts, const SetLowering& lower,
                                bool takes_float) {
  using enum InstructionSet;
  const auto unless_outdone = [=](const Layer& layer, InstructionSet set) -> Lowering {
    if (layer.target.runs(Dsp)) return Refusal{"is never the fastest with the DSP extension"};
    return lower(layer, set);
  };
  return {on_set(Armv6M, x, ops, accepts, unless_outdone, takes_float),
          on_set(Dsp, x, ops, accepts, lower, takes_float),
          on_set(Helium, x, ops, accepts, lower, takes_float)};
}

KernelList arithmetic::with_tuned(const std::string& x, const std::vector<std::string>& ops,
                                  const std::string& accepts, const PortableLowering& lower,
                                  const std::string& tuned_accepts, const SetLowering& lower_tuned,
                                  const std::string& float_accepts) {
  const auto checked = [=](const Layer& layer, InstructionSet set) -> Lowering {
    const auto is_wide = [](const TensorType& type) {
      return type.is_quantized() && byte_size(type.dtype) > 2;
    };
    const bool finds_index = layer.node.as<Reduce>() && layer.input().is_quantized();
    if ((!layer.output().is_quantized() && !finds_index) || is_wide(layer.output()) ||
        std::ranges::any_of(layer.graph.types(layer.node.inputs), is_wide))
      return Refusal{"needs int8 or int16 codes"};
    return lower_tuned(layer, set);
  };
  KernelList list = on_lanes(x, ops, tuned_accepts, checked);
  list.insert(list.begin(), {"scalar." + x, ops, InstructionSet::Portable, accepts, lower, true});
  if (float_accepts.empty()) return list;
  const auto in_float = [=](const Layer& layer, InstructionSet set) -> Lowering {
    if (!layer.input().is_float() && !layer.output().is_float()) return Refusal{"needs float"};
    if (!layer.target.has(machine::kFloat)) return Refusal{"needs a floating-point unit"};
    return lower_tuned(layer, set);
  };
  list.push_back(on_set(InstructionSet::Helium, "float_" + x, ops,
                        "with a floating-point unit: " + float_accepts, in_float, true));
  return list;
}

Kernel arithmetic::by_runs(Kernel kernel, InstructionSet set, const lanes::LoopShape& shape,
                           int64_t runs) {
  if (set == InstructionSet::Helium && shape.interleaves)
    kernel.rows_per_pass = lanes::kRunsAtOnce / std::gcd(lanes::kRunsAtOnce, runs);
  return kernel;
}

int64_t arithmetic::typical_count(const Layer& layer, int64_t row) {
  constexpr int64_t kStreamedElements = 512;
  return row * std::min(ceil_div(kStreamedElements, row_size(layer.output())),
                        row_count(layer.output().shape));
}

Kernel arithmetic::priced_by_rows(const Layer& layer, const Routine& loop, int64_t row,
                                  Kernel kernel) {
  const int64_t rows = row_count(layer.output().shape);
  const double glue = cycles_of(layer, 1, cost::kKernelCall);
  kernel.cycles = glue + loop.cycles(rows * row);
  kernel.cycles_per_call = std::max(glue + loop.cycles(row) - kernel.cycles / rows, glue);
  return in_order(layer, kernel);
}

Kernel arithmetic::unary_kernel(const Layer& layer, InstructionSet set, lanes::LoopShape shape,
                                Value table, const lanes::Body& body) {
  const int64_t row = row_size(layer.output()) / std::max<int64_t>(shape.length, 1);
  shape.type = "Map";
  shape.other_arguments = 3 - static_cast<int>(shape.streams.size());
  shape.count = typical_count(layer, row);
  const Routine loop = write_loop(layer, set, shape, body);
  return priced_by_rows(layer, loop, row,
                        {"lanes/elementwise.h",
                         "lanes::pointwise",
                         "lanes::Pointwise",
                         {{"row_size", row}, {"table", std::move(table)}, {"loop", loop}}});
}

KernelList arithmetic_kernels() {
  using namespace arithmetic;
  KernelList all;
  for (const KernelList& family :
       {binary_kernels(), gated_product_kernels(), pointwise_kernels(), reduce_kernels(),
        pool_kernels(), resize_kernels(), softmax_kernels(), norm_kernels(), log_power_kernels()}) {
    all.insert(all.end(), family.begin(), family.end());
  }
  for (KernelDescriptor& descriptor : all) {
    descriptor.lower = [lower = descriptor.lower](const Layer& layer) -> Lowering {
      if (layer.output().elements() == 0) return Refusal{"its output is empty"};
      return lower(layer);
    };
  }
  // A conversion may be of nothing.
  std::ranges::move(convert_kernels(), std::back_inserter(all));
  return all;
}

}  // namespace thimble
