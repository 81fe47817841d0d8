// The generated folder as a firmware engineer meets it.

#include <gmock/gmock.h>

#include <array>
#include <sstream>

#include "compiler/driver/compile.h"
#include "compiler/emit/loops.h"
#include "compiler/emit/text.h"
#include "compiler/ops/binary.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/support/builder.h"
#include "compiler/ops/support/evaluate.h"
#include "simulator/process.h"
#include "tests/support/folder.h"
#include "tests/support/random.h"

namespace thimble::testing {
namespace {

using ::testing::HasSubstr;

// A wide and a narrow convolution, whose result is added to a state.
Compilation compile_example(CompileOptions options, const std::string& names = "x") {
  Random random(3);
  Graph graph;
  Builder b(graph);
  b.set_layer(names);
  const TensorType type{DType::Float32, {1, 12, 6, 4}};
  Conv2d conv;
  conv.window.y = conv.window.x = {3, 1, 1, 1, 1};
  TensorId x = b.input(names, type);
  for (const Shape& weights : {Shape{32, 3, 3, 4}, Shape{4, 3, 3, 32}}) {
    x = b.add(conv,
              {x, b.constant(random.floats(weights)), b.constant(random.floats({weights[0]}))});
    conv.clamp.min = 0;
  }
  const TensorId state = graph.add_tensor("total", type);
  const TensorId total = b.add(Binary{}, {x, state});
  graph.states.push_back({"total", state, total, random.floats(type.shape)});
  b.output(names, total);
  options.calibration = data_from_samples(
      {{random.floats(type.shape)}, {random.floats(type.shape)}, {random.floats(type.shape)}});
  return compile(graph, options);
}

void expect_reference_bytes(const Program& program) {
  Random random(9);
  Interpreter reference(program.graph);
  std::vector<Sample> inputs;
  std::vector<Sample> expected;
  for (int step = 0; step < 3; ++step) {
    inputs.push_back({random.array(program.graph[program.graph.inputs[0].tensor].type)});
    expected.push_back(reference.run(inputs.back()));
  }
  EXPECT_TRUE(run_program(program, inputs) == expected);
}

Outcome run_in(const TestFolder& folder, Words words) {
  return run_process({.words = std::move(words), .folder = folder.path()}, [](double) {});
}

// What a C99 program prints, once linked with a folder for the host.
std::string output_of(Files files, const std::string& body, const std::string& before = "") {
  files["main.c"] =
      "#include <math.h>\n#include <stdio.h>\n#include <string.h>\n#include \"model.h\"\n" +
      before + "\nint main(void) {\n" + body + "\nreturn 0;\n}\n";
  const TestFolder folder(files);
  for (const Words& command :
       {Words{"gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Werror", "-c",
              "main.c"},
        Words{"g++", before.empty() ? "-O0" : "-DMODEL_LAYER_HOOK", "main.o", "model.cpp"}}) {
    const Outcome build = run_in(folder, command);
    EXPECT_TRUE(build.succeeded) << build.output;
  }
  return run_in(folder, {folder.path() / "a.out"}).output;
}

constexpr const char* kArenas =
    "static long double a[MODEL_ARENA_SIZE / 16 + 1], b[sizeof a / 16];";

TEST(GeneratedCode, TheHeadersHelpersRoundAndSaturate) {
  Program program = compile_example({.target = "host"}).program;
  for (const Port& port : {program.graph.inputs[0], program.graph.outputs[0]})
    program.graph[port.tensor].type.quantization = Quantization::per_tensor(0.5F, -3);
  EXPECT_EQ(output_of(emit_sources(program), R"(
      const float values[] = {0, 0.24f, 0.25f, -0.25f, 64.74f, 1e30f, -INFINITY, NAN};
      for (int i = 0; i < 8; ++i) printf("%d ", model_quantize_input_0(values[i]));
      printf("%g %d", model_dequantize_output_0(7), model_input(stdout, 1) == 0);)"),
            "-3 -3 -2 -4 126 127 -128 -3 5 1");
}

TEST(GeneratedCode, TheSelfTestNoticesWrongWeights) {
  Compilation compilation = compile_example({.target = "host", .emit = {.self_test = true}});
  const std::string body =
      kArenas + std::string(R"((void)b; printf("%d", model_self_test(a) != 0);)");
  EXPECT_EQ(output_of(emit_sources(compilation.program), body), "0");
  Graph& graph = compilation.program.graph;
  for (int8_t& code : graph[graph.nodes[0].inputs[1]].constant->mutable_values<int8_t>()) code /= 2;
  EXPECT_EQ(output_of(emit_sources(compilation.program), body), "1");
}

TEST(GeneratedCode, ARunInOneArenaCanInterruptARunInAnother) {
  const std::string hook = kArenas + std::string(R"(
      static int interrupting, interruptions;
      void model_layer_hook(int layer, int finished) {
        if (!interrupting || finished) return;
        interrupting = 0;
        memset(model_input(b, 0), layer, MODEL_INPUT_0_BYTES);
        model_run(b);
        interrupting = ++interruptions;
      })");
  const Program program =
      compile_example({.target = "host", .memory = {.smallest_arena = true}}).program;
  EXPECT_EQ(output_of(emit_sources(program), R"(
      char results[2][MODEL_OUTPUT_0_BYTES];
      for (int round = 0; round < 2; ++round) {
        model_init(a);
        for (int i = 0; i < MODEL_INPUT_0_COUNT; ++i) model_input_x(a)[i] = (int8_t)(i * 37);
        interrupting = round;
        model_run(a);
        memcpy(results[round], model_output_x(a), MODEL_OUTPUT_0_BYTES);
      }
      printf("%d %d", memcmp(results[0], results[1], MODEL_OUTPUT_0_BYTES), interruptions > 8);)",
                      hook),
            "0 1");
}

TEST(GeneratedCode, EveryPlacementOfMemoryGivesTheSameBytes) {
  for (const MemoryOptions& memory :
       {MemoryOptions{.smallest_arena = true}, MemoryOptions{.fast_bytes = 3000},
        MemoryOptions{.smallest_arena = true, .separate_state = true, .external_io = true}}) {
    expect_reference_bytes(compile_example({.target = "cortex-m4", .memory = memory}).program);
  }
}

TEST(GeneratedCode, NamesFromTheModelStayText) {
  const std::string names = "a */ b\n#error c \"{}\" \xff ?\?/\\";
  expect_reference_bytes(compile_example({.target = "host"}, names).program);
  for (const char* name : {"", "2x", "a-b", "a b", "../a", "_a", "stdint"})
    EXPECT_THROW(check_model_name(name), UserError) << name;
}

TEST(GeneratedCode, ABuildForTheWrongCoreNamesTheFlag) {
  const auto complaint = [](const CompileOptions& options, const std::string& cpu) {
    const TestFolder folder(emit_sources(compile_example(options).program));
    return run_in(folder,
                  {"arm-none-eabi-gcc", "-E", "-mcpu=" + cpu,
                   cpu == "cortex-m55" ? "-mfloat-abi=hard" : "-mfloat-abi=soft", "model_build.h"})
        .output;
  };
  EXPECT_THAT(complaint({.target = "cortex-m55"}, "cortex-m4"),
              HasSubstr("needs Helium: build it with -mcpu=cortex-m55"));
  EXPECT_THAT(complaint({.target = "cortex-m4"}, "cortex-m3"), HasSubstr("-mcpu=cortex-m4"));
  EXPECT_THAT(complaint({.target = "cortex-m4"}, "cortex-m55"), ::testing::Not(HasSubstr("error")));
  EXPECT_THAT(complaint({.target = "cortex-m4", .kernels = KernelLibrary::CmsisNn}, "cortex-m55"),
              HasSubstr("CMSIS-NN as built for cortex-m4"));
}

TEST(GeneratedCode, AllOfItLiesInNamedSectionsAndNoneInRam) {
  const TestFolder folder(emit_sources(compile_example({.target = "cortex-m4"}).program));
  ASSERT_TRUE(run_in(folder, {"arm-none-eabi-gcc", "-O2", "-mcpu=cortex-m4", "-fno-exceptions",
                              "-c", "model.cpp"})
                  .succeeded);
  std::istringstream lines(run_in(folder, {"arm-none-eabi-size", "-A", "model.o"}).output);
  int named = 0;
  for (std::string line; std::getline(lines, line);) {
    std::string section;
    int64_t bytes = 0;
    std::istringstream(line) >> section >> bytes;
    if (bytes == 0 || section == "Total" || section == ".comment" || section == ".ARM.attributes")
      continue;
    EXPECT_THAT(section, ::testing::MatchesRegex(R"(\.(text|rodata)\.thimble\.model\..*)"));
    ++named;
  }
  EXPECT_GT(named, 6);
}

TEST(GeneratedCode, EqualInputsGiveEqualFiles) {
  EXPECT_TRUE(generate_files(compile_example({.quantize = {.threads = 1}})) ==
              generate_files(compile_example({.quantize = {.threads = 3}})));
}

TEST(Loops, RoundsThatAdvanceEvenlyBecomeOneLoop) {
  std::vector<Step> steps{{.node = 7}};
  for (int64_t row = 0; row < 10; ++row) {
    steps.push_back({.node = 0, .rows = {row, row + 1}, .inputs = {{Region::Arena, 64 * row}}});
    steps.push_back({.node = 1, .rows = {row, row + 1}, .inputs = {{Region::Arena, row / 9}}});
  }
  std::vector<std::array<size_t, 3>> found;
  for (const Loop& loop : find_loops(steps)) found.push_back({loop.first, loop.length, loop.count});
  EXPECT_EQ(found, (decltype(found){{0, 1, 1}, {1, 2, 9}, {19, 1, 1}, {20, 1, 1}}));
}

}  // namespace
}  // namespace thimble::testing
