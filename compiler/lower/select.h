#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/lower/kernel.h"

namespace thimble {

// A node and the kernel that runs it.
struct Choice {
  std::string name;
  Kernel kernel;
  // Why each kernel that would have been preferred declined: "dsp.conv: needs 8 bits".
  std::vector<std::string> refusals;
  InstructionSet set = InstructionSet::Portable;
  bool heeds_budget = false;
  double draft_time = 0;  // by which it compares with other drafts
};

inline double kernel_cycles(const std::vector<std::optional<Choice>>& choices) {
  double cycles = 0;
  for (const auto& choice : choices) cycles += choice ? choice->kernel.cycles : 0;
  return cycles;
}

inline double kernel_time(const std::vector<std::optional<Choice>>& choices) {
  double time = 0;
  for (const auto& choice : choices) time += choice ? choice->kernel.time() : 0;
  return time;
}

// If the node's output is just a part of its input, aligned like any tensor, the offset in bytes.
std::optional<int64_t> view_offset(const Graph& graph, const Node& node);

// Whether the node's output is its inputs end to end, each aligned like any tensor, so that they
// can be written in place.
bool is_join(const Graph& graph, const Node& node);

// It is neither of those, nor the marker of a block.
bool needs_kernel(const Graph& graph, const Node& node);

// Gives the layers that run in float their quantized constants as floats, as the reference does.
Graph with_float_constants(Graph graph);

// A choice for each node, or none for a view or join. Kernels in `preferred` win wherever they
// accept.
std::vector<std::optional<Choice>> select_kernels(const Graph& graph, const Target& target,
                                                  const KernelList& preferred = {});

// Whether the target runs the kernel, and the layer is of its operators and types.
bool is_offered(const KernelDescriptor& descriptor, const Layer& layer);

// Kernel::time(), and what the layer's further calls add.
double time_in_calls(const Layer& layer, const Kernel& kernel);

// Of the kernels in `list` that the target runs and that accept the layer, the fastest; of one
// kernel's candidates, that which costs least in cycles and flash. It is a draft. Tuned
// kernels of a lesser set than `least_set` are passed over.
std::optional<Choice> fastest_draft(const Layer& layer, const KernelList& list,
                                    std::vector<std::string>& refusals,
                                    InstructionSet least_set = InstructionSet::Portable);
// The same kernel, scheduled in earnest. Its scratch may differ.
Choice scheduled(Layer layer, const KernelList& list, Choice draft);
// Both of those.
std::optional<Choice> fastest_kernel(const Layer& layer, const KernelList& list,
                                     std::vector<std::string>& refusals);

// A draft of the fastest of Thimble's kernels, for its price. Nothing if none runs the node.
std::optional<Kernel> draft_kernel(const Graph& graph, const Node& node, const Target& target);

}  // namespace thimble
