#pragma once

// The boundary between the compiler and the code that runs on the chip.
//
// A kernel is a function in a header under device/, called as
//
//   function(params, inputs..., outputs..., [scratch], [rows]);
//
// with pointers typed after their tensors (const int8_t*, int16_t*, ...), `void* scratch` if it
// asks for any, and `Rows rows` unless it works on whole tensors. It reads and writes nothing but
// its operands, its scratch and its parameters' tables: not even one byte past an end.
//
// Scratch is aligned to 16 bytes and holds garbage. A tensor starts on a multiple of 4 bytes, and
// each of its rows is aligned as it would be if the tensor were whole.

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/graph.h"
#include "compiler/lower/value.h"
#include "compiler/machine/target.h"

namespace thimble {

enum class RowMode : uint8_t {
  // One call computes everything.
  Whole,
  // A call computes any range of output rows. The output pointer is at the first of them. The
  // pointer of an input that has a row window (Op::row_window) is at the first row that they need,
  // padding aside, and only the rows that they need exist. Other inputs are whole. Scratch does
  // not last from call to call.
  Output,
  // A reduction. Calls bring consecutive ranges of the rows of its one input, whose pointer is at
  // the first of them. Scratch lasts from the call that has row 0 to the one that has the last row,
  // which writes the output.
  Accumulate,
};

// A kernel, fitted to one layer.
struct Kernel {
  std::string header;       // under device/: "scalar/conv2d.h"
  std::string function;     // in namespace thimble: "scalar::conv2d<int8_t>"
  std::string params_type;  // likewise: "scalar::Conv2d"
  Fields params;
  // The node's inputs that are passed, constant or not. Weights that `params` holds are not.
  std::vector<int> inputs = {0};
  // They come as one argument, `const void* const*`.
  bool inputs_as_array = false;
  std::optional<int64_t> scratch_bytes;
  // It returns int, nonzero for an index out of range, rather than void.
  bool can_fail = false;

  RowMode rows = RowMode::Whole;
  // Inputs with a batch axis, and the output, are [N, H, W, C], and a call takes one image: the
  // emitter loops over them. Rows are then those of an image.
  bool per_image = false;

  // How far the output may overlap an input. A RowMode::Output call works upwards from its first
  // row in passes of `rows_per_pass` rows; a pass reads only input rows that it or a later pass
  // needs, and writes only rows of its own or of an earlier pass. 0 promises nothing.
  int64_t rows_per_pass = 0;
  // The output may lie exactly on any input of its own size.
  bool in_place = false;
  // The last output may lie exactly on the last input that is passed: a state that it updates.
  bool updates_state = false;

  // Which of its lowering's candidates it is.
  int variant = 0;

  // Estimates in the target's cycles, by which kernels and plans are chosen: the whole layer in
  // one call, and what each further call adds, be it of Layer::call_rows or else of one row.
  double cycles = 0;
  double cycles_per_call = 60;
  // Beside `cycles`: waits for code and tables that the chip's caches lose, and that are read
  // again.
  double stalls = 0;

  double time() const { return cycles + stalls; }
};

inline constexpr int64_t kUsualScratchBudget = 2048;

// The node to be lowered.
struct Layer {
  const Graph& graph;
  const Node& node;
  const Target& target;
  // About how much scratch a kernel may take, where it can trade that for speed.
  int64_t scratch_budget = kUsualScratchBudget;
  // The one candidate that is wanted, once it has been chosen.
  std::optional<int> variant;
  // The budget is of bytes that the plan has to spare, so any gain is worth them.
  bool scratch_is_spare = false;
  // The output rows of each call, if the layer is streamed; else 0. Any range must still work.
  int64_t call_rows = 0;

  int64_t calls() const {
    return call_rows == 0 ? 1 : ceil_div(row_count(output().shape), call_rows);
  }
  const TensorType& input(size_t index = 0) const { return graph[node.inputs.at(index)].type; }
  const TensorType& output(size_t index = 0) const { return graph[node.outputs.at(index)].type; }
  const std::optional<Array>& constant(size_t index) const {
    return graph[node.inputs.at(index)].constant;
  }
  template <typename T>
  const T& op() const {
    THIMBLE_ASSERT(node.as<T>());
    return *node.as<T>();
  }
};

// Why a kernel does not take a layer, for the report: "needs a multiple of 4 channels".
struct Refusal {
  std::string reason;
};

// One kernel, none, or several candidates.
using Lowering = std::variant<Kernel, Refusal, std::vector<Kernel>>;

// The candidates that `write` gives for the variants from 0 up to `count`, as far as they are
// wanted.
inline Lowering candidates(const Layer& layer, int64_t count, Refusal if_none,
                           const std::function<std::optional<Kernel>(int variant)>& write) {
  std::vector<Kernel> kernels;
  for (int variant = 0; variant < count; ++variant) {
    if (layer.variant.value_or(variant) != variant) continue;
    if (std::optional<Kernel> kernel = write(variant))
      kernels.emplace_back(*std::move(kernel)).variant = variant;
  }
  return kernels.empty() ? Lowering(std::move(if_none)) : std::move(kernels);
}

// The one source of truth for a kernel: selection, tests and docs/operators.md all read it. `lower`
// depends on nothing but its Layer: it is run for a draft, and again if it is chosen.
struct KernelDescriptor {
  std::string name;              // "helium.depthwise"
  std::vector<std::string> ops;  // Op::name() of those that it is offered
  InstructionSet set = InstructionSet::Portable;
  std::string accepts;  // for the docs: "int8; a depth multiplier of 1"
  std::function<Lowering(const Layer&)> lower;
  // It is offered the layers that run in float (Graph::runs_in_float) as well.
  bool takes_float = false;
  // Its kernel depends on Layer::scratch_budget.
  bool heeds_budget = false;
  // It is offered the layers that end in a table (Convolution::table) as well.
  bool takes_table = false;
};

using KernelList = std::vector<KernelDescriptor>;

}  // namespace thimble
