#include "compiler/lower/select.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <tuple>

#include "compiler/ir/control.h"
#include "compiler/lower/footprint.h"
#include "compiler/lower/registry.h"
#include "compiler/machine/code.h"
#include "compiler/memory/plan.h"
#include "compiler/ops/concat.h"
#include "compiler/ops/reshape.h"
#include "compiler/ops/strided_copy.h"
#include "compiler/ops/tabled_layer.h"

namespace thimble {
namespace {

Kernel cheapest(Lowering lowering, const Layer& layer) {
  auto* several = std::get_if<std::vector<Kernel>>(&lowering);
  if (!several) return std::get<Kernel>(std::move(lowering));
  // A byte is worth less in a layer that is quick for its size.
  const Kernel& first = several->front();
  const double byte_price = layer.target.byte_price(
      std::min(machine::kCyclesPerFlashByte,
               first.cycles / std::max<int64_t>(2 * own_flash_bytes(first), 1)));
  return std::move(*std::ranges::min_element(*several, {}, [&](const Kernel& kernel) {
    return time_in_calls(layer, kernel) + byte_price * own_flash_bytes(kernel);
  }));
}

// Between kernels only time counts, unless flash is short. Even then their C++ does not, since all
// layers share it.
double kernel_cost(const Layer& layer, InstructionSet set, const Kernel& kernel) {
  const machine::Thrift& thrift = layer.target.thrift;
  const double time = time_in_calls(layer, kernel);
  if (thrift.surcharge == 0) return time;
  constexpr double kLastResort = 1e12;
  if (set == InstructionSet::Portable && !thrift.shared_ops.contains(layer.node.op->name()))
    return thrift.surcharge * (kLastResort + time);
  std::set<std::string_view> tables;
  std::set<std::string> routines;
  const int64_t bytes =
      constant_bytes(layer.graph, layer.node, kernel, tables) + routine_bytes(kernel, routines);
  return time + thrift.surcharge * static_cast<double>(bytes);
}

}  // namespace

std::optional<int64_t> view_offset(const Graph& graph, const Node& node) {
  if (node.as<Reshape>() || node.as<control::Enter>()) return 0;
  const auto* copy = node.as<StridedCopy>();
  if (!copy) return std::nullopt;
  const std::vector<int64_t> contiguous = contiguous_strides(copy->shape);
  for (size_t axis = 0; axis < contiguous.size(); ++axis) {
    if (copy->shape[axis] != 1 && copy->strides[axis] != contiguous[axis]) return std::nullopt;
  }
  const int64_t offset = copy->start * byte_size(graph[node.output()].type.dtype);
  if (offset % kTensorAlignment != 0) return std::nullopt;
  return offset;
}

bool is_join(const Graph& graph, const Node& node) {
  const auto* concat = node.as<Concat>();
  if (!concat || element_count(std::span(graph[node.output()].type.shape).first(concat->axis)) != 1)
    return false;
  return std::all_of(node.inputs.begin(), node.inputs.end() - 1,
                     [&](TensorId id) { return graph[id].type.bytes() % kTensorAlignment == 0; });
}

bool needs_kernel(const Graph& graph, const Node& node) {
  return !view_offset(graph, node) && !is_join(graph, node) && !control::is_marker(node);
}

Graph with_float_constants(Graph graph) {
  for (Node& node : graph.nodes) {
    if (!graph.runs_in_float(node)) continue;
    for (TensorId& id : node.inputs) {
      if (graph[id].constant && graph[id].type.is_quantized())
        id = graph.add_constant(graph[id].name, to_float(*graph[id].constant));
    }
  }
  return graph;
}

bool is_offered(const KernelDescriptor& descriptor, const Layer& layer) {
  return layer.target.runs(descriptor.set) &&
         std::ranges::count(descriptor.ops, layer.node.op->name()) != 0 &&
         (descriptor.takes_table || !layer.node.as<TabledLayer>()) &&
         (descriptor.takes_float || !layer.graph.runs_in_float(layer.node));
}

double time_in_calls(const Layer& layer, const Kernel& kernel) {
  return kernel.time() + static_cast<double>(layer.calls() - 1) * kernel.cycles_per_call;
}

std::optional<Choice> fastest_draft(const Layer& layer, const KernelList& list,
                                    std::vector<std::string>& refusals, InstructionSet least_set) {
  Target drafting = layer.target;
  drafting.drafts = true;
  const Layer draft{layer.graph,          layer.node, drafting,
                    layer.scratch_budget, {},         layer.scratch_is_spare,
                    layer.call_rows};
  const KernelDescriptor* winner = nullptr;
  Kernel best;
  double least = 0;
  std::vector<std::pair<InstructionSet, std::string>> declined;
  for (const KernelDescriptor& descriptor : list) {
    if (!is_offered(descriptor, layer) ||
        (descriptor.set != InstructionSet::Portable && descriptor.set < least_set))
      continue;
    Lowering lowering = descriptor.lower(draft);
    if (const auto* refusal = std::get_if<Refusal>(&lowering)) {
      declined.emplace_back(descriptor.set, descriptor.name + ": " + refusal->reason);
      continue;
    }
    Kernel kernel = cheapest(std::move(lowering), layer);
    if (layer.call_rows > 0 && kernel.rows != RowMode::Output) continue;
    if (const double cost = kernel_cost(layer, descriptor.set, kernel); !winner || cost < least)
      std::tie(winner, best, least) = std::tuple(&descriptor, std::move(kernel), cost);
  }
  for (auto& [set, reason] : declined) {
    if (!winner || (set > winner->set && set == layer.target.set()))
      refusals.push_back(std::move(reason));
  }
  if (!winner) return std::nullopt;
  const double draft_time = best.time();
  return Choice{winner->name, std::move(best), {}, winner->set, winner->heeds_budget, draft_time};
}

Choice scheduled(Layer layer, const KernelList& list, Choice draft) {
  if (!layer.target.core) return draft;
  layer.variant = draft.kernel.variant;
  draft.kernel =
      cheapest(std::ranges::find(list, draft.name, &KernelDescriptor::name)->lower(layer), layer);
  return draft;
}

std::optional<Choice> fastest_kernel(const Layer& layer, const KernelList& list,
                                     std::vector<std::string>& refusals) {
  std::optional<Choice> draft = fastest_draft(layer, list, refusals);
  return draft ? std::optional(scheduled(layer, list, *std::move(draft))) : std::nullopt;
}

std::optional<Kernel> draft_kernel(const Graph& graph, const Node& node, const Target& target) {
  try {
    std::vector<std::string> refusals;
    std::optional<Choice> choice =
        fastest_draft({graph, node, target}, thimble_kernels(), refusals);
    return choice ? std::optional(std::move(choice->kernel)) : std::nullopt;
  } catch (const UserError&) {
    return std::nullopt;
  }
}

std::vector<std::optional<Choice>> select_kernels(const Graph& graph, const Target& target,
                                                  const KernelList& preferred) {
  std::vector<std::optional<Choice>> choices;
  std::string failures;
  for (const Node& node : graph.nodes) {
    std::optional<Choice>& choice = choices.emplace_back();
    if (!needs_kernel(graph, node)) continue;
    const Layer layer{graph, node, target};
    std::vector<std::string> refusals;
    try {
      choice = fastest_kernel(layer, preferred, refusals);
      if (!choice && !preferred.empty() && refusals.empty()) {
        refusals.push_back(fmt::format("the library has no such {}", node.op->name()));
      }
      if (!choice) choice = fastest_kernel(layer, thimble_kernels(), refusals);
    } catch (const UserError& error) {
      refusals = {error.what()};
    }
    if (choice) {
      choice->refusals = std::move(refusals);
    } else {
      if (refusals.empty()) refusals.push_back("none takes " + to_string(layer.input()));
      failures += fmt::format("\n  layer '{}' ({}): {}", node.name, node.op->name(),
                              fmt::join(refusals, "; "));
    }
  }
  if (!failures.empty()) user_error("no kernel can run these layers:{}", failures);
  return choices;
}

}  // namespace thimble
