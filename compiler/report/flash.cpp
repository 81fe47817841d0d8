#include "compiler/report/flash.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "compiler/emit/initial_state.h"
#include "compiler/emit/loops.h"
#include "compiler/lower/footprint.h"

namespace thimble {
namespace {

// Measured, by a part of the kernel's function or of its parameters' type. The first that matches
// counts.
struct CompiledSize {
  std::string_view name;
  int thumb2;
  int thumb1 = thumb2 * 7 / 5;
};

constexpr CompiledSize kCompiledSizes[] = {{"armv6m::TransposedConv", 1950},
                                           {"TransposedConv", 900},
                                           {"dsp::Winograd", 930},
                                           {"dsp::Planes", 130},
                                           {"attention::Loops", 900, 1000},
                                           {"attention::attend", 520},
                                           {"attention::", 150},
                                           {"StripConv", 950},
                                           {"PointwiseConv", 260},
                                           {"Depthwise1d", 380},
                                           {"armv6m::Depthwise", 215},
                                           {"armv6m::Matmul", 120},
                                           {"DirectConv", 90},
                                           {"LineConv", 220},
                                           {"StagedConv", 680},
                                           {"DepthwiseConv", 690},
                                           {"helium::BatchMatmul", 220},
                                           {"lanes::RoutineCell", 320, 380},
                                           {"recurrent", 800, 2400},
                                           {"lanes::group_norm", 770},
                                           {"lanes::choose", 300, 310},
                                           {"lanes::masked_lines", 250},
                                           {"lanes::lines", 125, 150},
                                           {"lanes::pool", 350},
                                           {"lanes::", 60},
                                           {"pointwise", 40},
                                           {"tuned_rescale", 30},
                                           {"softmax", 700, 950},
                                           {"scalar::conv2d", 550, 860},
                                           {"scalar::binary", 450, 800},
                                           {"norm", 550, 1100},
                                           {"lstm", 1200},
                                           {"extreme_index", 150},
                                           {"reduce", 200},
                                           {"cmsis_nn", 150},
                                           {"", 400}};

int64_t compiled_bytes(const std::string& name, const Target& target) {
  const CompiledSize& size = *std::ranges::find_if(kCompiledSizes, [&](const CompiledSize& each) {
    return name.find(each.name) != std::string::npos;
  });
  return target.has(machine::kThumb2) ? size.thumb2 : size.thumb1;
}

int64_t struct_bytes(const Fields& fields) {
  int64_t bytes = 0;
  for (const Field& field : fields) {
    const auto* inner = std::get_if<Fields>(&field.value.content);
    bytes += inner ? struct_bytes(*inner) : 4;
  }
  return bytes;
}

// Each statement of the run function loads its pointers, and calls.
int64_t run_function_bytes(const Plan& plan) {
  int64_t bytes = 40;
  for (const auto& loop : find_loops(plan.steps)) {
    for (size_t i = loop.first; i < loop.first + loop.length; ++i)
      bytes += (loop.count == 1 ? 14 : 24) + 8 * std::ssize(plan.steps[i].inputs) +
               8 * std::ssize(plan.steps[i].outputs);
  }
  return bytes;
}

}  // namespace

FlashUse flash_use(const Program& program) {
  FlashUse use{.code_bytes = run_function_bytes(program.plan)};
  std::set<std::string_view> tables;
  std::set<std::string> routines;
  std::map<std::string, std::vector<const Kernel*>> functions;
  for (size_t node = 0; node < program.choices.size(); ++node) {
    if (!program.choices[node]) continue;
    const Kernel& kernel = program.choices[node]->kernel;
    use.constant_bytes += constant_bytes(program.graph, program.graph.nodes[node], kernel, tables);
    use.code_bytes += routine_bytes(kernel, routines);
    functions[kernel.function + kernel.params_type].push_back(&kernel);
  }
  use.constant_bytes += 3 * std::ssize(tables);  // for their alignment
  for (const auto& [name, kernels] : functions) {
    // The parameters of a function's only layer are folded into it.
    use.code_bytes += compiled_bytes(name, program.target) * (kernels.size() == 1 ? 3 : 5) / 5;
    for (const Kernel* kernel : kernels)
      use.constant_bytes += kernels.size() == 1 ? 0 : struct_bytes(kernel->params);
  }
  for (const State& state : program.graph.states) {
    const std::span<const std::byte> bytes = initial_pattern(state);
    if (bytes.size() > 1) use.constant_bytes += std::ssize(bytes);
  }
  for (const Sample& sample :
       program.self_test ? std::vector{program.self_test->inputs, program.self_test->outputs}
                         : std::vector<Sample>{}) {
    for (const Array& array : sample) use.constant_bytes += array.type().bytes();
  }
  return use;
}

}  // namespace thimble
