#include "tests/graphs/trial.h"

#include <cmath>
#include <map>
#include <set>

#include "compiler/data/files.h"
#include "compiler/driver/compile.h"
#include "compiler/ir/control.h"
#include "compiler/ir/spelling.h"
#include "compiler/ops/binary.h"
#include "compiler/ops/convert.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/support/evaluate.h"
#include "compiler/ops/tabled_layer.h"
#include "tests/graphs/fleet.h"
#include "tests/graphs/moves.h"
#include "tests/graphs/random_chip.h"
#include "tests/support/random.h"

namespace thimble::testing {
namespace {

std::vector<Sample> interpret(const Graph& graph, const std::vector<Sample>& samples) {
  Interpreter interpreter(graph);
  std::vector<Sample> results;
  for (const Sample& sample : samples) results.push_back(interpreter.run(sample));
  return results;
}

std::vector<Sample> as_buffers(const Graph& graph, std::vector<Sample> samples) {
  const std::vector<Buffer> buffers = graph.buffers(graph.inputs);
  for (Sample& sample : samples) {
    for (size_t i = 0; i < sample.size(); ++i) sample[i] = buffers[i].from_source(sample[i]);
  }
  return samples;
}

// From and to the source model's shapes.
std::vector<Sample> decoded_outputs(const Graph& graph, const std::vector<Sample>& samples) {
  std::vector<Sample> results = interpret(graph, as_buffers(graph, samples));
  const std::vector<Buffer> buffers = graph.buffers(graph.outputs);
  for (Sample& result : results) {
    for (size_t i = 0; i < result.size(); ++i)
      result[i] = buffers[i].to_source(buffers[i].decode(result[i]));
  }
  return results;
}

std::vector<Sample> as_floats(std::vector<Sample> samples) {
  for (Sample& sample : samples) {
    for (Array& array : sample) array = to_float(array);
  }
  return samples;
}

std::vector<Sample> predict(const Graph& graph, const std::vector<Sample>& samples) {
  return as_floats(decoded_outputs(graph, samples));
}

struct Power {
  double signal = 0;
  double noise = 0;

  void add(const Array& exact, const Array& actual) {
    THIMBLE_ASSERT(exact.shape() == actual.shape());
    for (int64_t i = 0; i < exact.size(); ++i) {
      const double value = exact.values<float>()[i];
      signal += value * value;
      noise += std::pow(value - actual.values<float>()[i], 2);
    }
  }
};

Graph simplified(Graph graph, const PassOptions& options) {
  for (const Pass& pass : simplify_passes(options)) graph = pass.run(std::move(graph));
  return graph;
}

// Rounding can flip a comparison or an argmax in one sample; a wrong rewrite spoils most.
bool agree(const std::vector<Sample>& exact, const std::vector<Sample>& actual, size_t output) {
  size_t wrong = 0;
  for (size_t sample = 0; sample < exact.size(); ++sample) {
    Power power;
    power.add(exact[sample][output], actual[sample][output]);
    wrong += power.noise <= 1e-6 * power.signal + 1e-9 ? 0 : 1;
  }
  return wrong <= 1;
}

// The nodes that make a tensor of indices or truths out of other values, and those values.
struct Decision {
  std::set<int> nodes;
  std::set<TensorId> operands;

  void trace(const Graph& graph, const Uses& uses, TensorId id) {
    if (graph[id].constant) return;
    const std::optional<int> producer = uses.producer(id);
    if (!producer || graph[id].type.is_real() || graph.nodes[*producer].as<control::Marker>()) {
      operands.insert(id);
    } else if (nodes.insert(*producer).second) {
      for (const TensorId input : graph.nodes[*producer].inputs) trace(graph, uses, input);
    }
  }

  std::map<TensorId, Array> replay(const Graph& graph, std::map<TensorId, Array> values) const {
    for (const int index : nodes) {
      const Node& node = graph.nodes[index];
      std::vector<Array> inputs;
      inputs.reserve(node.inputs.size());
      for (const TensorId id : node.inputs)
        inputs.push_back(graph[id].constant ? *graph[id].constant : values.at(id));
      const std::vector<Array> results = evaluate(*node.op, inputs, graph.types(node.outputs));
      for (size_t i = 0; i < results.size(); ++i) values.emplace(node.outputs[i], results[i]);
    }
    return values;
  }
};

// Among values that are all but equal, rounding moves a discrete result in any sample. The output
// must then be exactly what its operators make of the simplified operands, and those must be right.
bool follows_from_rounded_operands(const RandomModel& model, const PassOptions& options,
                                   const std::vector<Sample>& actual, size_t output) {
  const TensorId id = model.graph.outputs[output].tensor;
  Decision decision;
  decision.trace(model.graph, Uses(model.graph), id);
  if (decision.nodes.empty()) return false;

  Graph probe = model.graph;
  const size_t first = probe.outputs.size();
  for (const TensorId operand : decision.operands)
    Builder(probe).output(fmt::format("operand{}", operand), operand);
  const std::vector<Sample> exact = predict(probe, model.samples);
  const std::vector<Sample> rounded = decoded_outputs(simplified(probe, options), model.samples);
  for (size_t port = first; port < probe.outputs.size(); ++port) {
    if (!agree(exact, as_floats(rounded), port)) return false;
  }
  for (size_t sample = 0; sample < actual.size(); ++sample) {
    std::map<TensorId, Array> values;
    for (size_t port = first; const TensorId operand : decision.operands)
      values.emplace(operand, rounded[sample][port++]);
    if (to_float(decision.replay(model.graph, values).at(id)) != actual[sample][output])
      return false;
  }
  return true;
}

CompileOptions random_options(const RandomModel& model, Random& random) {
  CompileOptions options{.calibration = data_from_samples(model.samples)};
  options.passes.nhwc_io = random.chance(0.3F);
  options.quantize.threads = 1;
  options.quantize.fit_weights = random.chance(0.2F);
  const float wide = random.pick({0.0F, 0.0F, 0.0F, 0.0F, 0.3F, 1.0F});
  // Only layers that are left after simplifying can be named.
  const Graph graph = simplified(model.graph, options.passes);
  for (const Node& node : graph.nodes) {
    if (node.name == kFloatLayer && node.as<Binary>()) {
      options.quantize.allow_float = true;
      options.quantize.float_layers = {kFloatLayer};
    } else if (node.name != kFloatLayer && random.chance(wide)) {
      options.quantize.int16_layers.push_back(node.name);
    }
  }
  // Four samples of random weights often collapse, which a goal of the user's own does not refuse.
  options.quantize.min_sqnr = random.pick({0.0, 0.0, 0.0, 25.0, 45.0});
  return options;
}

// The first state as an input and an output, with the option that makes it a state again.
Graph with_state_as_ports(Graph graph, PassOptions& options) {
  if (graph.states.size() != 1 || !graph[graph.states[0].current].type.is_float()) return graph;
  const State state = graph.states[0];
  if (state.initial != Array(state.initial.type())) return graph;
  graph.states.clear();
  graph.inputs.push_back({{"before"}, state.current});
  graph.outputs.push_back({{"after"}, state.next});
  options.states = {{"before", "after"}};
  return graph;
}

// Whether it only picks among floats, or rounds each result once, as every core does alike.
bool rounds_alike(const Node& node) {
  if (const auto* const program = node.as<Pointwise>()) {
    return std::ranges::all_of(program->steps, [](const Pointwise::Step& step) {
      using enum Function;
      return step.function == LeakyRelu || step.function == Clamp || step.function == Abs;
    });
  }
  return node.as<Binary>() || node.as<Convert>() ||
         (node.op->role(0) == InputRole::Shared && !node.op->traits().averages);
}

// The float layer starts out exact, but a pass may merge its neighbours into it.
bool float_layer_is_exact(const Graph& graph) {
  return std::ranges::all_of(graph.nodes, [&](const Node& node) {
    return node.name != kFloatLayer || !graph[node.outputs[0]].type.is_float() ||
           rounds_alike(node);
  });
}

// Sums and functions in float round differently on the device, so they cannot be held to its bytes.
Compilation compile_exactly(const Graph& graph, CompileOptions options) {
  Compilation compilation = compile(graph, options);
  if (!float_layer_is_exact(compilation.quantized.graph)) {
    options.quantize.float_layers.clear();
    compilation = compile(graph, options);
  }
  const auto& assessment = compilation.quantized.assessment;
  if (!assessment || std::ranges::count(assessment->repairs, "float32", &Repair::kind) == 0)
    return compilation;
  options.quantize.min_sqnr = 0;
  return compile(graph, options);
}

bool can_feed_rows(const Graph& graph) {
  if (graph.inputs.size() != 1) return false;
  const Shape& shape = graph[graph.inputs[0].tensor].type.shape;
  return shape.size() > 2 && shape[shape.size() - 2] > 1 &&
         !(graph.channels_first && graph.inputs[0].order.empty());
}

// By the settings file, as --weight-bits leaves out layers as small as these.
std::filesystem::path settings_for_four_bits() {
  static const TemporaryFolder kFolder;
  std::filesystem::path path = kFolder / "settings.json";
  write_file(path, R"({"format_version": 1, "layers": {"*": {"weight_bits": 4}}})");
  return path;
}

// What the search for --flash may ask.
machine::Thrift random_thrift(const Graph& graph, Random& random) {
  if (random.chance(0.75F)) return {};
  machine::Thrift thrift{random.pick({30.0, 1000.0, 1e9})};
  for (const Node& node : graph.nodes) {
    if (random.chance(0.4F)) thrift.shared_ops.emplace(node.op->name());
  }
  return thrift;
}

// The default plan, the smallest, or one for a limit between the two. The host's arena stands in
// for the default one, which would take another lowering to find.
Program with_random_limit(const Graph& graph, CompileOptions options, int64_t usual_bytes,
                          Random& random) {
  options.memory.feed_rows = can_feed_rows(graph) && random.chance(0.1F);
  if (random.chance(0.2F)) options.memory.step_cycles = random.pick({1, 2000, 50000});
  const machine::Thrift thrift = random_thrift(graph, random);
  if (random.chance(0.4F)) return lower_graph(graph, options, thrift);
  options.memory.smallest_arena = true;
  Program least = lower_graph(graph, options, thrift);
  if (random.chance(0.5F)) return least;
  options.memory.smallest_arena = false;
  const int64_t lowest = least.plan.arena_bytes;
  options.memory.arena_limit = random.integer(lowest, std::max(usual_bytes, lowest * 5 / 4));
  return lower_graph(graph, options, thrift);
}

void note_outputs(const Graph& graph, const std::vector<Sample>& exact,
                  const std::vector<Sample>& predicted, TrialResults& results) {
  for (size_t output = 0; output < graph.outputs.size(); ++output) {
    const TensorType& type = graph[graph.outputs[output].tensor].type;
    if (!type.is_quantized() || graph.outputs[output].units) continue;
    Power power;
    for (size_t sample = 0; sample < exact.size(); ++sample) {
      power.add(exact[sample][output], predicted[sample][output]);
      for (const float value : predicted[sample][output].values<float>()) {
        // An end of the range that stands for zero is a ReLU's doing.
        const int32_t code = type.quantize(value);
        results.saturated_codes +=
            value != 0 && (code == lowest_value(type.dtype) || code == highest_value(type.dtype));
        ++results.codes;
      }
    }
    if (power.noise > 0) results.sqnr_db.push_back(10 * std::log10(power.signal / power.noise));
  }
}

}  // namespace

void TrialResults::add_statistics(const TrialResults& more) {
  kernels.insert(more.kernels.begin(), more.kernels.end());
  sqnr_db.insert(sqnr_db.end(), more.sqnr_db.begin(), more.sqnr_db.end());
  codes += more.codes;
  saturated_codes += more.saturated_codes;
  streamed += more.streamed;
  fused_tables += more.fused_tables;
}

TrialResults run_trials(const std::vector<Recipe>& recipes, const std::vector<std::string>& targets,
                        const SimulatorOptions& simulator) {
  TrialResults results;
  std::map<std::string, Fleet> fleets;
  for (size_t index = 0; index < recipes.size(); ++index) {
    try {
      const RandomModel model = build_model(recipes[index]);
      Random random(recipes[index].seed + 1);
      CompileOptions options = random_options(model, random);
      options.target = "host";  // the quickest to lower, and the graph is the same for all
      const bool four_bits = recipes[index].seed % 7 < 2;
      if (four_bits) options.quantize.settings = settings_for_four_bits();
      const Graph given =
          random.chance(0.5F) ? with_state_as_ports(model.graph, options.passes) : model.graph;
      const Compilation compilation = compile_exactly(given, options);
      options.passes.states.clear();
      const Graph& graph = compilation.program.graph;

      const std::vector<Sample> exact = predict(model.graph, model.samples);
      const std::vector<Sample> simple = predict(compilation.source, model.samples);
      for (size_t output = 0; output < model.graph.outputs.size(); ++output) {
        if (!agree(exact, simple, output) &&
            !follows_from_rounded_operands(model, options.passes, simple, output))
          internal_error("simplifying changed output {}", output);
      }
      const std::vector<Sample> predicted = predict(graph, model.samples);
      if (predicted != predict(compilation.quantized.graph, model.samples))
        internal_error("a pass after the quantizer changed an output");
      if (!four_bits) note_outputs(graph, exact, predicted, results);

      const std::vector<Sample> inputs = as_buffers(graph, model.samples);
      const std::vector<Sample> outputs = interpret(graph, inputs);
      for (const std::string& target : targets) {
        const std::vector<std::string> in_turn = split_at(target, "/");
        options.target = in_turn[recipes[index].seed / 4 % in_turn.size()];
        options.chip = options.target != "host" && random.chance(0.7F) ? "random" : "";
        options.own_chips = {random_chip(options.target, random)};
        options.conventions = {.reserves_r9 = recipes[index].seed % 4 == 1,
                               .execute_only = recipes[index].seed % 5 == 1};
        Program program =
            with_random_limit(graph, options, compilation.program.plan.arena_bytes, random);
        for (const auto& choice : program.choices) {
          if (choice) results.kernels.emplace(choice->name);
        }
        results.streamed += std::ranges::any_of(program.plan.moments, &Moment::streamed);
        for (const Node& node : program.graph.nodes)
          results.fused_tables += node.as<TabledLayer>() ? 1 : 0;
        fleets[options.target].add(index, std::move(program), inputs, outputs);
      }
    } catch (const std::exception& error) {
      results.failures[index] = error.what();
    }
  }
  for (const auto& [target, fleet] : fleets) results.failures.merge(fleet.run(simulator));
  return results;
}

Recipe shrink(Recipe recipe, const std::function<bool(const Recipe&)>& fails) {
  for (size_t step = recipe.steps.size(); step-- > 0;) {
    Recipe shorter = recipe;
    shorter.steps.erase(shorter.steps.begin() + static_cast<ptrdiff_t>(step));
    if (fails(shorter)) recipe = std::move(shorter);
  }
  return recipe;
}

}  // namespace thimble::testing
