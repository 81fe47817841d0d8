#include "compiler/driver/compile.h"

#include <algorithm>
#include <cmath>

#include "compiler/data/files.h"
#include "compiler/driver/chip_choice.h"
#include "compiler/driver/image_inputs.h"
#include "compiler/driver/library.h"
#include "compiler/emit/text.h"
#include "compiler/ir/spelling.h"
#include "compiler/lower/cmsis_nn/kernels.h"
#include "compiler/lower/fit.h"
#include "compiler/lower/fuse_tables.h"
#include "compiler/ops/support/evaluate.h"
#include "compiler/passes/passes.h"
#include "compiler/quantize/unreached.h"
#include "compiler/report/assessment.h"
#include "compiler/report/report_html.h"
#include "compiler/report/report_json.h"

namespace thimble {
namespace {

// After each stage, verifies the graph, prints it if asked to, and lets the front end cancel.
class StageLog {
 public:
  explicit StageLog(const CompileOptions& options) : options_(options) {}

  void record(std::string_view stage, const Graph& graph) {
    options_.observer.progress(stage, 1, 1);
    if (options_.dump) {
      write_file(*options_.dump / fmt::format("{:02}-{}.txt", count_++, identifier(stage)),
                 to_string(graph));
    }
    try {
      verify(graph);
    } catch (const InternalError& error) {
      internal_error("after '{}': {}", stage, error.what());
    }
  }

  Graph run(const std::vector<Pass>& passes, Graph graph) {
    for (const Pass& pass : passes) {
      graph = pass.run(std::move(graph));
      record(pass.name, graph);
    }
    return graph;
  }

 private:
  const CompileOptions& options_;
  int count_ = 0;
};

PassOptions pass_options(const CompileOptions& options) {
  PassOptions passes = options.passes;
  if (options.kernels == KernelLibrary::CmsisNn) passes.fuse_transformers = false;
  return passes;
}

void warn_of_long_steps(const Program& program, const Observer& observer) {
  const int64_t longest = program.plan.longest_step_cycles;
  if (longest <= program.memory.step_cycles.value_or(longest)) return;
  observer.warning(
      fmt::format("the longest step takes about {} cycles, more than --step-cycles {}: a step is "
                  "at least one row "
                  "of a layer, and some layers run whole",
                  longest, *program.memory.step_cycles));
}

// The first calibration sample or, failing that, codes that run through their whole range.
SelfTest make_self_test(const Graph& graph, const Dataset* calibration) {
  const std::vector<Buffer> buffers = graph.buffers(graph.inputs);
  Sample inputs = calibration ? calibration->at(0) : noise_sample(buffers);
  for (size_t i = 0; calibration && i < inputs.size(); ++i)
    inputs[i] = buffers[i].from_source(inputs[i]);
  return {inputs, Interpreter(graph).run(inputs)};
}

Lowerer lowerer(Graph graph, const Dataset* calibration, const CompileOptions& options) {
  return [graph = std::move(graph), calibration, &options](const machine::Thrift& thrift) {
    if (options.flash.is_limited()) options.observer.progress("fitting the flash", 0, 1);
    Program program = lower_graph(graph, options, thrift);
    if (options.emit.self_test) program.self_test = make_self_test(program.graph, calibration);
    return program;
  };
}

void check_flash_options(const CompileOptions& options, const Target& target) {
  if (options.flash.is_limited() && !target.core)
    user_error("--flash needs a Cortex-M as the target, not the host");
  if (options.kernels != KernelLibrary::CmsisNn) return;
  if (options.quantize.weight_bits == 4)
    user_error(
        "--weight-bits 4 needs Thimble's kernels: with --kernels cmsis-nn each weight takes a "
        "byte");
  if (options.flash.is_limited())
    user_error("--flash needs Thimble's kernels: the size of CMSIS-NN depends on how you build it");
}

std::string flash_remedy(const QuantizedModel& model, const CompileOptions& options) {
  if (!model.assessment)
    return "A model that came quantized keeps its weights; from the float model, layers could get "
           "4 bits";
  if (options.quantize.weight_bits == 8) return "Without --weight-bits 8, layers could get 4 bits";
  return fmt::format(
      "That is with 4-bit weights in {} of its layers; a lower --min-sqnr may allow more, and "
      "takes fewer 16-bit ones",
      model.assessment->narrow_layers.size());
}

// Of a quantized graph that is not streamed, with no limit on its memory.
int64_t window_cycles(Graph graph, CompileOptions options) {
  for (const Pass& pass : integer_passes(pass_options(options))) graph = pass.run(std::move(graph));
  options.memory = {};
  return estimated_cycles(lower_graph(std::move(graph), options));
}

// Repairs are priced on one core whatever the target, so that every target gives the same bytes.
double repair_cycles(const Graph& graph, const Node& node) {
  static const Target kCore = find_target("cortex-m55");
  if (!needs_kernel(graph, node) || graph.runs_in_float(node)) return 0;
  const std::optional<Kernel> kernel = draft_kernel(graph, node, kCore);
  return kernel ? kernel->cycles : HUGE_VAL;
}

}  // namespace

bool has_float_layers(const Graph& graph) {
  return std::ranges::any_of(graph.nodes,
                             [&](const Node& node) { return graph.runs_in_float(node); });
}

Graph import_supported(const std::filesystem::path& model, const ImportOptions& options) {
  Imported imported = import_model(model, options);
  if (imported.unsupported.empty()) return std::move(imported.graph);
  std::string list;
  for (const auto& [layer, op, reason] : imported.unsupported)
    list += fmt::format("\n  layer '{}' ({}): {}", layer, op, reason);
  user_error("{} has {} that Thimble cannot compile:{}", model.string(),
             imported.unsupported.size() == 1 ? "a layer" : "layers", list);
}

Graph final_graph(Graph quantized, const CompileOptions& options) {
  const bool is_streamed = stream_options(options.stream, options.quantize.settings).has_value();
  for (const Pass& pass : integer_passes(pass_options(options), is_streamed))
    quantized = pass.run(std::move(quantized));
  return streamed_as_asked(std::move(quantized), options);
}

Graph streamed_as_asked(Graph graph, const CompileOptions& options) {
  const std::optional<StreamOptions> stream =
      stream_options(options.stream, options.quantize.settings);
  if (!stream) return graph;
  return stream_along_time(std::move(graph), *stream).graph;
}

Program lower_graph(Graph graph, const CompileOptions& options, const machine::Thrift& thrift) {
  Program program{.graph = with_float_constants(std::move(graph)),
                  .target = target_of(options),
                  .memory = options.memory,
                  .options = options.emit,
                  .library = options.kernels};
  program.target.thrift = thrift;
  const bool cmsis = options.kernels == KernelLibrary::CmsisNn;
  if (!cmsis) program.graph = fuse_tables(std::move(program.graph), program.target);
  Fit fit = fit_kernels(program.graph, program.target, cmsis ? cmsis_nn_kernels() : KernelList{},
                        program.memory);
  program.choices = std::move(fit.choices);
  program.plan = std::move(fit.plan);
  program.images = image_inputs(program.graph, options.emit);
  return program;
}

Compilation compile(Graph graph, const CompileOptions& options) {
  check_flash_options(options, target_of(options));  // a wrong name is refused before any work
  check_model_name(options.emit.name);
  StageLog log(options);
  Compilation result;
  const std::optional<StreamOptions> stream =
      stream_options(options.stream, options.quantize.settings);

  log.record("import", graph);
  result.source = log.run(simplify_passes(pass_options(options)), std::move(graph));
  if (stream) check_streaming(result.source, *stream);

  const std::unique_ptr<Dataset> calibration =
      options.calibration ? options.calibration(result.source.buffers(result.source.inputs))
                          : nullptr;
  if (calibration)
    result.source = remove_dead_code(
        without_other_settings(std::move(result.source), *calibration, options.observer));
  QuantizeOptions quantize = options.quantize;
  if (options.kernels == KernelLibrary::CmsisNn) quantize.fit_softmax = false;
  // A window is no input for a model that takes hops.
  const Dataset* const test_data = stream ? nullptr : calibration.get();
  FlashGauge gauge;
  if (options.flash.is_limited()) {
    gauge = [&](Graph trial) {
      return flash_excess(lowerer(final_graph(std::move(trial), options), test_data, options),
                          options.flash);
    };
  }
  result.quantized = quantize_model(result.source, calibration.get(), quantize, repair_cycles,
                                    options.observer, gauge);
  log.record("quantize", result.quantized.graph);

  graph =
      log.run(integer_passes(pass_options(options), stream.has_value()), result.quantized.graph);
  if (stream) {
    Streamed streamed = stream_along_time(graph, *stream);
    result.streaming =
        assess_streaming(graph, streamed, *stream, calibration.get(), quantize.threads);
    result.streaming->window_cycles = window_cycles(result.quantized.graph, options);
    graph = std::move(streamed.graph);
    log.record("stream", graph);
  }

  const Lowerer lower = lowerer(std::move(graph), test_data, options);
  result.program = options.flash.is_limited()
                       ? fit_flash(lower, options.flash, flash_remedy(result.quantized, options))
                       : lower({});
  if (stream) result.streaming->hop_cycles = estimated_cycles(result.program);
  warn_of_long_steps(result.program, options.observer);
  if (options.emit.self_test && has_float_layers(result.program.graph)) {
    options.observer.warning(
        "--self-test expects exact bytes, but layers in float round differently from compiler to "
        "compiler, so it may fail on a sound board");
  }
  return result;
}

Compilation compile(const std::filesystem::path& model, const CompileOptions& options) {
  Compilation compilation = compile(import_supported(model, options.import), options);
  compilation.program.options.source = model.filename().string();
  return compilation;
}

Files generate_files(const Compilation& compilation, const std::vector<Package>& packages,
                     const SimulatorOptions& toolchain) {
  Files files = emit_sources(compilation.program);
  if (std::ranges::count(packages, Package::Library) > 0) {
    std::string library = build_library(compilation.program, files, toolchain);
    files[fmt::format("lib{}.a", compilation.program.options.name)] = std::move(library);
  }
  for (const Package package : packages) {
    files.merge(package_files(package, compilation.program, files));
  }
  files["report.json"] = report_json(compilation.program);
  if (const auto& assessment = compilation.quantized.assessment) {
    files["report.json"] = with_assessment(files["report.json"], *assessment);
  }
  if (compilation.streaming)
    files["report.json"] = with_streaming(files["report.json"], *compilation.streaming);
  files["report.html"] =
      report_html(files["report.json"], compilation.program.graph, compilation.quantized.errors);
  return files;
}

}  // namespace thimble
