#include "tests/support/kernel_harness.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "compiler/lower/access.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/support/evaluate.h"
#include "tests/support/folder.h"

namespace thimble::testing {
namespace {

// A program whose one input and one output are its whole arena, and what that arena must become.
class Bench {
 public:
  explicit Bench(const Target& target) { program_.target = target; }

  void add(const TestLayer& layer, Choice choice, const std::string& label) {
    label_ = label;
    const int node = append_node(layer);
    const Access access = describe_access(program_.graph, node, choice.kernel);
    const bool has_rows = choice.kernel.rows != RowMode::Whole;
    if (choice.name.starts_with("cmsis-nn.")) program_.library = KernelLibrary::CmsisNn;
    program_.choices.emplace_back(std::move(choice));

    run_whole(access, "whole", std::nullopt, 0);
    if (access.images > 1) return;
    if (access.updates_state && !program_.graph[access.inputs.back().tensor].constant) {
      run_whole(access, "on its state", access.inputs.back().tensor, 0, access.outputs.size() - 1);
    }
    if (has_rows && access.rows > 1) run_in_ranges(access);
    const RowOperand& output = access.outputs[0];
    for (const RowOperand& input : access.inputs) {
      if (program_.graph[input.tensor].constant) continue;
      if (access.in_place && input.bytes() == output.bytes()) {
        run_whole(access, "in place", input.tensor, 0);
      }
      const int64_t lead = round_up(overlap_lead(access, input.tensor), kTensorAlignment);
      if (lead < output.bytes()) run_whole(access, "overlapping", input.tensor, lead);
    }
  }

  void check(SimulatorOptions options) {
    reserve(0, "the end");
    options.check_bounds = true;
    options.fences = fences_;
    Graph& graph = program_.graph;
    const TensorType type{DType::Int8, {std::ssize(before_)}};
    const TensorId arena = graph.add_tensor("arena", type);
    graph.inputs = graph.outputs = {{{"arena"}, arena}};
    program_.plan.inputs = program_.plan.outputs = {Address{}};
    program_.plan.arena_bytes = type.bytes();
    const Array result = run_program(program_, {{Array(type, before_)}}, options).at(0).at(0);

    int failures = 0;
    for (const Span& span : spans_) {
      if (const auto at = first_difference(span, result.bytes().data()); at && failures++ < 8) {
        ADD_FAILURE() << program_.target.name << ", " << span.label << ": byte " << *at - span.begin
                      << " of " << span.end - span.begin << " is "
                      << int{static_cast<int8_t>(result.bytes()[*at])} << ", not "
                      << int{static_cast<int8_t>(after_[*at])};
      }
    }
    EXPECT_EQ(failures, 0) << "buffers differ";
  }

 private:
  static constexpr int64_t kGuardBytes = 48;

  struct Span {
    int64_t begin, end;
    std::string label;
    bool floats = false;
  };

  int append_node(const TestLayer& layer) {
    Graph& graph = program_.graph;
    const auto base = static_cast<TensorId>(graph.tensors.size());
    graph.tensors.insert(graph.tensors.end(), layer.graph.tensors.begin(),
                         layer.graph.tensors.end());
    Node node = layer.graph.nodes.back();
    for (TensorId& id : node.inputs) id += base;
    for (TensorId& id : node.outputs) id += base;
    graph.nodes.push_back(node);
    Interpreter(layer.graph).run(layer.inputs, [&](TensorId id, const Array& value) {
      values_.insert_or_assign(base + id, value);
    });
    return static_cast<int>(graph.nodes.size() - 1);
  }

  // Random bytes after a guard, `skew` past a multiple of 16. The caller says what to check of
  // them.
  int64_t reserve(int64_t bytes, const std::string& what, int64_t skew = 0) {
    const int64_t guard = std::ssize(before_);
    const int64_t start = round_up(guard + kGuardBytes, kScratchAlignment) + skew;
    while (std::ssize(before_) < start + bytes)
      before_.push_back(static_cast<std::byte>(random_.integer(0, 255)));
    after_.insert(after_.end(), before_.begin() + guard, before_.end());
    spans_.push_back({guard, start, fmt::format("the guard between {} and {}", previous_, what)});
    fences_.push_back({guard, start, spans_.back().label});
    fences_.push_back({start, start + bytes, what, turn_});
    previous_ = what;
    return start;
  }

  // Some rows of a tensor, aligned no better than a kernel may expect.
  int64_t reserve_rows(int64_t bytes, int64_t tensor_offset, const std::string& what) {
    return reserve(bytes, what,
                   kTensorAlignment * random_.integer(0, 3) + tensor_offset % kTensorAlignment);
  }

  void store(std::vector<std::byte>& image, int64_t at, TensorId id, int64_t offset,
             int64_t bytes) {
    std::ranges::copy(values_.at(id).bytes().subspan(offset, bytes), image.begin() + at);
  }

  void expect(int64_t at, TensorId id, int64_t offset, int64_t bytes, const std::string& what) {
    store(after_, at, id, offset, bytes);
    spans_.push_back({at, at + bytes, what, program_.graph[id].type.is_float()});
  }

  Address place_input(TensorId id, int64_t offset, int64_t bytes, const std::string& label) {
    if (program_.graph[id].constant) return {Region::Constant, offset, id};
    const std::string what = "an input of " + label;
    const int64_t at = reserve_rows(bytes, offset, what);
    store(before_, at, id, offset, bytes);
    expect(at, id, offset, bytes, what);
    return {Region::Arena, at};
  }

  Address place_output(TensorId id, int64_t offset, int64_t bytes, const std::string& label) {
    const std::string what = "the output of " + label;
    const int64_t at = reserve_rows(bytes, offset, what);
    expect(at, id, offset, bytes, what);
    return {Region::Arena, at};
  }

  Address place_scratch(const Access& access, const std::string& label) {
    return {Region::Arena, reserve(access.scratch_bytes, "the scratch of " + label)};
  }

  // With `overlapped`, output number `which` starts `lead` bytes below that input.
  void run_whole(const Access& access, const std::string& how, std::optional<TensorId> overlapped,
                 int64_t lead, size_t which = 0) {
    const std::string label = fmt::format("{} ({})", label_, how);
    const auto size = [&](TensorId id) { return program_.graph[id].type.bytes(); };
    Step step{.node = access.node, .rows = {0, access.rows}};
    ++turn_;
    int64_t shared = 0;
    if (overlapped) {
      const TensorId output = access.outputs[which].tensor;
      shared = reserve_rows(std::max(size(output), lead + size(*overlapped)), 0,
                            "the tensors of " + label);
      store(before_, shared + lead, *overlapped, 0, size(*overlapped));
      expect(shared, output, 0, size(output), "the output of " + label);
    }
    for (const RowOperand& input : access.inputs) {
      step.inputs.push_back(input.tensor == overlapped
                                ? Address{Region::Arena, shared + lead}
                                : place_input(input.tensor, 0, size(input.tensor), label));
    }
    for (size_t i = 0; i < access.outputs.size(); ++i) {
      const TensorId id = access.outputs[i].tensor;
      step.outputs.push_back(overlapped && i == which ? Address{Region::Arena, shared}
                                                      : place_output(id, 0, size(id), label));
    }
    step.scratch = place_scratch(access, label);
    for (int64_t image = 0; image < access.images; ++image) {
      program_.plan.steps.push_back(step);
      step.inputs[0].offset += access.inputs[0].bytes();
      step.outputs[0].offset += access.outputs[0].bytes();
    }
  }

  void run_in_ranges(const Access& access) {
    const RowOperand& output = access.outputs[0];
    Step step{.node = access.node};
    ++turn_;
    if (access.accumulates) {
      step.scratch = place_scratch(access, label_ + " (in ranges)");
      step.outputs = {place_output(output.tensor, 0, output.bytes(), label_ + " (in ranges)")};
    }
    for (int call = 0; step.rows.end < access.rows; ++call) {
      // A few short ranges at each end, where the padding is, and one long one between them.
      const int64_t left = access.rows - step.rows.end;
      const int64_t count =
          call == 2 && left > 3 ? left - random_.integer(1, 3) : random_.integer(1, 2);
      step.rows = {step.rows.end, step.rows.end + std::min(count, left)};
      const std::string label =
          fmt::format("{} (rows {} to {})", label_, step.rows.begin, step.rows.end);
      if (!access.accumulates) ++turn_;
      step.inputs.clear();
      for (const RowOperand& input : access.inputs) {
        const RowRange rows = input.rows_for(step.rows);
        step.inputs.push_back(place_input(input.tensor, rows.begin * input.row_bytes,
                                          rows.size() * input.row_bytes, label));
      }
      if (!access.accumulates) {
        step.scratch = place_scratch(access, label);
        step.outputs = {place_output(output.tensor, step.rows.begin * output.row_bytes,
                                     step.rows.size() * output.row_bytes, label)};
      }
      program_.plan.steps.push_back(step);
    }
  }

  std::optional<int64_t> first_difference(const Span& span, const std::byte* got) const {
    for (int64_t at = span.begin; at < span.end; at += span.floats ? 4 : 1) {
      if (std::memcmp(got + at, &after_[at], span.floats ? 4 : 1) == 0) continue;
      if (!span.floats) return at;
      float actual = 0;
      float expected = 0;
      std::memcpy(&actual, got + at, 4);
      std::memcpy(&expected, &after_[at], 4);
      if (std::isnan(actual) && std::isnan(expected)) continue;
      const float tolerance = std::isinf(expected) ? 0 : 1e-4F * std::max(1.0F, std::abs(expected));
      if (!(std::abs(actual - expected) <= tolerance)) return at;
    }
    return std::nullopt;
  }

  Program program_;
  Random random_{1};
  std::map<TensorId, Array> values_;
  std::vector<std::byte> before_;
  std::vector<std::byte> after_;
  std::vector<Span> spans_;
  std::vector<Fence> fences_;
  int turn_ = 0;  // counts the calls, or the groups of them that share buffers
  std::string label_;
  std::string previous_ = "the start";
};

std::string describe(const Layer& layer) {
  std::string text = fmt::format("{} {{{}}}", layer.node.op->name(), layer.node.op->attributes());
  for (const TensorId id : layer.node.inputs) text += " " + to_string(layer.graph[id].type) + ";";
  return text + " to " + to_string(layer.output());
}

}  // namespace

void check_kernels(std::string_view target, const std::vector<TestLayer>& layers,
                   const HarnessOptions& options) {
  Target core = find_target(target);
  Bench bench(core);
  Random random(2);
  const std::vector<int64_t>& spares = options.spare_scratch;
  for (size_t index = 0; index < layers.size(); ++index) {
    Layer layer{layers[index].graph, layers[index].graph.nodes.back(), core};
    if (const int64_t spare = spares[random.integer(0, std::ssize(spares) - 1)]; spare > 0) {
      core.chip = {"some chip", machine::all_cores()[index % machine::all_cores().size()].flash};
      layer.scratch_budget = spare;
      layer.scratch_is_spare = true;
    }
    if (index % 3 == 2)
      layer.call_rows = std::min<int64_t>(1 + index / 3 % 4, row_count(layer.output().shape));
    const std::string label = fmt::format("case {}: {}", index, describe(layer));
    std::string refusals;
    bool accepted = false;
    for (const KernelDescriptor& descriptor : *options.kernels) {
      if (!descriptor.name.starts_with(options.prefix) || !is_offered(descriptor, layer)) continue;
      const auto add = [&](const TestLayer& test, size_t turn, const std::string& what) {
        Lowering lowering = descriptor.lower({test.graph,
                                              test.graph.nodes.back(),
                                              core,
                                              layer.scratch_budget,
                                              {},
                                              layer.scratch_is_spare,
                                              layer.call_rows});
        // Over the cases, every candidate has its turn.
        if (const auto* several = std::get_if<std::vector<Kernel>>(&lowering))
          lowering = Kernel(several->at(several->size() - 1 - turn % several->size()));
        if (auto* kernel = std::get_if<Kernel>(&lowering)) {
          bench.add(test, {descriptor.name, std::move(*kernel)}, descriptor.name + what + label);
          accepted = true;
        } else {
          refusals +=
              fmt::format("\n  {}: {}", descriptor.name, std::get<Refusal>(lowering).reason);
        }
      };
      add(layers[index], index, ", ");
      if (descriptor.takes_table && index % 2 == 0 && layer.output().dtype == DType::Int8 &&
          (layer.node.as<Conv2d>() || layer.node.as<Linear>()))
        add(with_table(layers[index]), index / 2, " with a table, ");
    }
    EXPECT_TRUE(accepted) << "no kernel named " << options.prefix << "* takes " << label
                          << refusals;
  }
  bench.check(options.simulator);
}

}  // namespace thimble::testing
