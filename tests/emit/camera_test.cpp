// A model in a camera's firmware: pixels in, rows fed, runs in steps, classes out.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "compiler/data/labels.h"
#include "compiler/driver/compile.h"
#include "compiler/ir/resources.h"
#include "compiler/lower/access.h"
#include "compiler/memory/planner.h"
#include "compiler/ops/conv2d.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/reshape.h"
#include "compiler/ops/support/builder.h"
#include "compiler/ops/support/evaluate.h"
#include "compiler/ops/transpose.h"
#include "tests/emit/c_program.h"
#include "tests/support/random.h"

namespace thimble::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

struct Camera {
  int64_t channels = 3;
  bool planar = false;
  float low = 0;  // of the calibration data
  float high = 1;
};

// 32 by 21 pixels into five scores. Its first window never reaches the last row.
Program classifier(CompileOptions options, const Camera& camera = {}) {
  Random random(5);
  Graph graph;
  graph.channels_first = camera.planar;
  Builder b(graph);
  const Shape shape =
      camera.planar ? Shape{1, camera.channels, 32, 21} : Shape{1, 32, 21, camera.channels};
  TensorId x = b.input("image", {DType::Float32, shape});
  if (camera.planar) x = b.transpose(x, {0, 2, 3, 1});
  Conv2d conv;
  conv.window.y = conv.window.x = {3, 2, 1, 0, 0};
  for (const Shape& weights : {Shape{4, 3, 3, camera.channels}, Shape{6, 3, 3, 4}}) {
    x = b.add(conv,
              {x, b.constant(random.floats(weights)), b.constant(random.floats({weights[0]}))});
  }
  x = b.reshape(x, {1, b.type(x).elements()});
  b.output("scores", b.add(Linear{}, {x, b.constant(random.floats({5, b.type(x).elements()})),
                                      b.constant(random.floats({5}))}));

  std::vector<Sample> samples;
  for (int i = 0; i < 4; ++i) {
    Array picture({DType::Float32, shape});
    for (float& value : picture.mutable_values<float>()) {
      value = camera.low +
              (camera.high - camera.low) * static_cast<float>(random.integer(0, 255)) / 255;
    }
    samples.push_back({picture});
  }
  options.calibration = data_from_samples(samples);
  options.quantize.min_sqnr = 0;
  return compile(graph, options).program;
}

void expect_frames_right(const Program& program) {
  Random random(2);
  std::vector<Sample> frames;
  std::vector<Sample> expected;
  for (int i = 0; i < 3; ++i) {
    frames.push_back({random.array(program.graph[program.graph.inputs[0].tensor].type)});
    expected.push_back(Interpreter(program.graph).run(frames.back()));
  }
  EXPECT_TRUE(run_program(program, frames,
                          {.flags = {"-O2", "-std=c++11"},
                           .check_bounds = program.target.core != nullptr}) == expected)
      << program.target.name;
}

// The oracle is the float helper, on levels that are widened and mixed by plain arithmetic.
constexpr const char* kPixelOracle = R"(
  static long double arena[MODEL_ARENA_SIZE / 16 + 1];
  static uint8_t frame[32 * 21 * 3 + 1];
  MODEL_INPUT_0_TYPE *input = model_input(arena, 0);
  void (*const convert[])(void *, const void *, int, int) = {
      model_quantize_gray8_0, model_quantize_rgb888_0, model_quantize_rgb565_0, model_quantize_rgb565be_0};
  for (unsigned i = 0; i < sizeof frame; ++i) frame[i] = (uint8_t)(i * i * 2654435761u >> 24);
  int wrong = 0;
  for (int turn = 0; turn < 8; ++turn) {
    const int format = turn / 2, size = format == 0 ? 1 : format == 1 ? 3 : 2;
    const uint8_t *pixels = frame + turn % 2;
    convert[format](input, pixels, 0, 12);
    convert[format](input, pixels + 12 * 21 * size, 12, 20);
    convert[format](input, pixels, 31, 2);  // past the end, and so ignored
    for (int i = 0; i < 32 * 21; ++i) {
      const uint8_t *p = pixels + i * size;
      int rgb[3] = {p[0], p[size == 3], p[size == 3 ? 2 : 0]};
      if (size == 2) {
        const int word = format == 2 ? p[1] * 256 + p[0] : p[0] * 256 + p[1];
        const int r = word / 2048, g = word / 32 % 64, b = word % 32;
        rgb[0] = r * 8 + r / 4, rgb[1] = g * 4 + g / 16, rgb[2] = b * 8 + b / 4;
      }
      if (channels == 1) rgb[0] = (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] + 500) / 1000;
      for (int c = 0; c < channels; ++c) {
        wrong += input[planar ? c * 32 * 21 + i : i * channels + c] !=
                 model_quantize_input_0(((float)rgb[c] / 255 - mean[c]) / std[c]);
      }
    }
  }
  printf("%d", wrong);)";

TEST(Camera, PixelsBecomeWhatTheFloatHelperGives) {
  for (const auto& [channels, planar, nhwc] :
       {std::tuple{3, false, false}, {3, true, false}, {3, true, true}, {1, true, false}}) {
    for (const bool normalized : {false, true}) {
      CompileOptions options{.target = "host"};
      options.passes.nhwc_io = nhwc;
      options.emit.mean =
          normalized ? std::vector{0.485F, 0.456F, 0.406F} : std::vector<float>(1, 0);
      options.emit.deviation =
          normalized ? std::vector{0.229F, 0.25F, 0.3F} : std::vector<float>(1, 1);
      if (normalized) options.emit.mean.resize(channels), options.emit.deviation.resize(channels);
      const Program program =
          classifier(options, {channels, planar, normalized ? -2.F : 0, normalized ? 2.F : 1});
      const std::string facts = fmt::format(
          "const int channels = {}, planar = {:d};\nconst float mean[] = {{{}}}, std[] = {{{}}};",
          channels, planar && !nhwc, normalized ? "0.485f, 0.456f, 0.406f" : "0, 0, 0",
          normalized ? "0.229f, 0.25f, 0.3f" : "1, 1, 1");
      EXPECT_EQ(output_of(emit_sources(program), facts + kPixelOracle), "0") << facts;
    }
  }
}

// What the statement, on an M55, leaves of the bytes at `at`.
std::vector<int64_t> after_on_helium(const std::string& statement, const Array& bytes) {
  Files files = emit_sources(classifier({.target = "cortex-m55"}));
  files["model.cpp"] = R"(#include "model.h"
#include "thimble/pixels.h"
using namespace thimble::pixels;
void model_init(void*) {}
void* model_input(void* arena, int) { return arena; }
const void* model_output(void* arena, int) { return arena; }
int model_run(void* arena) {
  auto* at = static_cast<int8_t*>(arena);
)" + statement + "\n  return 0;\n}";
  const FolderInfo info{"model", "cortex-m55", {{{"in"}, bytes.type()}}, {{{"out"}, bytes.type()}}};
  return simulate(TestFolder(files).path(), info, {{bytes}}, {})[0][0].integers();
}

TEST(Camera, HeliumFlipsSignsToTheByte) {
  ASSERT_THAT(emit_sources(classifier({.target = "cortex-m55"}))["model.cpp"],
              HasSubstr("flip_signs"));
  const Array bytes = Random(1).array({DType::Int8, {44}});
  std::vector<int64_t> expected = bytes.integers();
  for (int i = 0; i < 19; ++i) expected[21 + i] = static_cast<int8_t>(expected[1 + i] ^ 0x80);
  EXPECT_EQ(after_on_helium("flip_signs(at + 1, at + 21, 19);", bytes), expected);
}

TEST(Camera, HeliumLooksUpRgb565) {
  // Three tables, 37 pixels at an odd address, and their codes in planes, and side by side at an
  // odd and an even address.
  const Array bytes = Random(1).array({DType::Int8, {560}});
  std::vector<int64_t> expected = bytes.integers();
  for (int64_t i = 0; i < 37; ++i) {
    const int64_t first = expected[129 + 2 * i] & 0xFF, second = expected[130 + 2 * i] & 0xFF;
    for (const bool planar : {false, true}) {
      const int64_t word = planar ? 256 * first + second : 256 * second + first;
      const std::array entries = {word / 2048, 32 + word / 32 % 64, 96 + word % 32};
      for (int64_t c = 0; c < 3; ++c) {
        expected[planar ? 320 + 37 * c + i : 205 + 3 * i + c] = expected[entries[c]];
        if (planar) expected[440 + 3 * i + c] = expected[entries[c]];
      }
    }
  }
  EXPECT_EQ(after_on_helium(
                "to_colour<Rgb565Fields<1>, 3, 1>(at, at + 32, at + 96, at + 129, at + 205, 37);"
                "to_colour<Rgb565Fields<0>, 3, 1>(at, at + 32, at + 96, at + 129, at + 440, 37);"
                "to_colour<Rgb565Fields<0>, 1, 37>(at, at + 32, at + 96, at + 129, at + 320, 37);",
                bytes),
            expected);
}

TEST(Camera, AnUnknownNormalizationGetsNoHelpers) {
  for (const Camera& camera : {Camera{.low = -1}, Camera{.high = 255}}) {
    EXPECT_THAT(emit_sources(classifier({.target = "host"}, camera))["model.h"],
                Not(HasSubstr("rgb565")));
  }
}

TEST(Camera, FedRowsGiveTheSameBytesInLessThanTheFrame) {
  for (const char* target : {"cortex-m0plus", "cortex-m4", "cortex-m55"}) {
    const Program program =
        classifier({.target = target, .memory = {.smallest_arena = true, .feed_rows = true}});
    EXPECT_LT(program.plan.arena_bytes, 32 * 21 * 3);
    expect_frames_right(program);
  }
  expect_frames_right(
      classifier({.target = "cortex-m4",
                  .memory = {.fast_bytes = 500, .feed_rows = true, .step_cycles = 3000}}));
  expect_frames_right(classifier({.target = "host", .memory = {.feed_rows = true}},
                                 {.channels = 1, .planar = true}));
  EXPECT_THAT(
      [] { classifier({.target = "host", .memory = {.feed_rows = true}}, {.planar = true}); },
      ThrowsMessage<UserError>(HasSubstr("--io-layout nhwc")));
}

TEST(Camera, TheCheckerFollowsFedRows) {
  const Program program =
      classifier({.target = "host", .memory = {.smallest_arena = true, .feed_rows = true}});
  const MemoryProblem problem{program.graph, describe_accesses(program.graph, program.choices),
                              program.memory};
  Plan misplaced = program.plan;
  std::ranges::find_if(misplaced.steps, &Step::is_feed)->outputs[0].offset += 4;
  EXPECT_THROW(check_plan(problem, misplaced), InternalError);
  Plan cut_short = program.plan;
  --std::ranges::find_if(cut_short.steps.rbegin(), cut_short.steps.rend(), &Step::is_feed)
        ->rows.end;
  EXPECT_THAT([&] { check_plan(problem, cut_short); },
              ThrowsMessage<InternalError>(HasSubstr("never asked for")));
}

TEST(Camera, FedPixelsGiveWhatAWholeFrameDoes) {
  const std::string start = R"(
      static long double arena[MODEL_ARENA_SIZE / 16 + 1];
      static uint8_t frame[32][21 * 2];
      for (unsigned i = 0; i < sizeof frame; ++i) frame[i / 42][i % 42] = (uint8_t)(i * i * 2654435761u >> 24);
      printf("%d ", model_self_test(arena));)";
  const std::string end =
      R"(for (int i = 0; i < 5; ++i) printf("%d ", model_output_scores(arena)[i]);)";
  const auto with = [](bool feed_rows) {
    return emit_sources(classifier(
        {.target = "host", .memory = {.feed_rows = feed_rows}, .emit = {.self_test = true}}));
  };
  const std::string whole = output_of(with(false), start + R"(
      model_quantize_rgb565be_0(model_input_image(arena), frame, 0, 32);
      model_run(arena);)" + end);
  EXPECT_THAT(whole, ::testing::StartsWith("0 "));
  EXPECT_EQ(output_of(with(true), start + R"(
      model_progress progress = {0};
      if (model_feed_rgb565be(0, &progress, frame) != MODEL_ERROR_BAD_MEMORY) return 1;
      for (int row = 0; row < 64; ++row) {
        if (model_feed_rgb565be(arena, &progress, frame[row % 32]) != (row % 32 == 31 ? 0 : MODEL_NEEDS_ROW)) return 1;
      })" + end),
            whole);
}

TEST(Steps, KeepToTheirBoundAndGiveTheSameBytes) {
  for (const char* target : {"cortex-m0plus", "cortex-m55"}) {
    expect_frames_right(classifier({.target = target, .memory = {.step_cycles = 1}}));
  }
  const Program program =
      classifier({.target = "host", .memory = {.step_cycles = 40000}, .emit = {.self_test = true}});
  EXPECT_LE(program.plan.longest_step_cycles, 40000);
  const int steps = std::stoi(output_of(emit_sources(program), R"(
      static long double arena[MODEL_ARENA_SIZE / 16 + 1];
      model_progress progress = {0}, zeros = {0};
      int steps = 0;
      while (model_step(arena, &progress) == MODEL_BUSY) ++steps;
      printf("%d", memcmp(&progress.place, &zeros, 12) || model_self_test(arena) ? 0 : steps);)"));
  EXPECT_EQ(steps, std::ssize(program.plan.steps));
  EXPECT_GT(steps, 3);
}

TEST(Classes, HaveNamesThatStayTextAndAnArgmax) {
  const std::vector<std::string> names{"cat", "a \"b\" \\", "caf\303\2511", "*/ ?\?/\n", "%s"};
  EXPECT_EQ(output_of(emit_sources(classifier({.target = "host", .emit = {.classes = names}})), R"(
      const int8_t scores[] = {-5, 7, -128, 7, 0};
      for (int i = 0; i < MODEL_CLASS_COUNT; ++i) printf("%s|", model_class_name(i));
      printf("%d %d", model_argmax_0(scores), !model_class_name(5) && !model_class_name(-1));)"),
            fmt::format("{}|1 1", fmt::join(names, "|")));
  EXPECT_THAT([] { emit_sources(classifier({.target = "host", .emit = {.classes = {"a", "b"}}})); },
              ThrowsMessage<UserError>(HasSubstr("--classes has 2 names")));
}

TEST(Classes, AreReadAsUsersSaveThem) {
  const TestFolder folder(
      {{"names.txt", "\xEF\xBB\xBFtench, Tinca \r\n dog\r\n\r\n"}, {"gap.txt", "a\n\nb"}});
  EXPECT_THAT(class_names(folder / "names.txt"), ElementsAre("tench, Tinca", "dog"));
  EXPECT_THAT(class_names("yes, no"), ElementsAre("yes", "no"));
  EXPECT_THROW(class_names(folder / "gap.txt"), UserError);
  EXPECT_THROW(class_names(folder / "missing.txt"), UserError);
}

TEST(Sources, CarryTheirLicenseAndAHash) {
  const auto hash = [](const Camera& camera) {
    const std::string header = emit_sources(classifier({.target = "host"}, camera))["model.h"];
    return header.substr(header.find("MODEL_HASH"), 30);
  };
  EXPECT_EQ(hash({}), hash({}));
  EXPECT_NE(hash({}), hash({.high = 0.9F}));
  for (const auto& [path, text] : emit_sources(classifier({.target = "cortex-m4"}))) {
    if (path.find('.') == std::string::npos || path == "CMakeLists.txt") continue;
    EXPECT_THAT(text.substr(0, 200), HasSubstr("// SPDX-License-Identifier: ")) << path;
  }
}

TEST(Sources, AreAllCxx11) {
  Files files{{"all.cpp", ""}};
  for (const auto& [path, text] : resources()) {
    if (!path.starts_with("device/")) continue;
    files[std::string(path)] = text;
    // The double of CMSIS-NN is not.
    if (!path.starts_with("device/cmsis_nn/"))
      files["all.cpp"] += fmt::format("#include \"{}\"\n", path);
  }
  const Outcome build =
      run_in(TestFolder(files), {"arm-none-eabi-g++", "-mcpu=cortex-m55", "-mfloat-abi=hard",
                                 "-std=c++11", "-pedantic-errors", "-fsyntax-only", "all.cpp"});
  EXPECT_TRUE(build.succeeded) << build.output;
}

}  // namespace
}  // namespace thimble::testing
