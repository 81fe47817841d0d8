// Which type each tensor gets: ranges, clusters, widths, and what the source model fixes.

#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "compiler/data/files.h"
#include "compiler/ops/binary.h"
#include "compiler/ops/compare.h"
#include "compiler/ops/concat.h"
#include "compiler/ops/convert.h"
#include "compiler/ops/linear.h"
#include "compiler/ops/lstm.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/pool2d.h"
#include "compiler/ops/reduce.h"
#include "compiler/ops/softmax.h"
#include "compiler/ops/where.h"
#include "compiler/quantize/ranges.h"
#include "compiler/quantize/weights.h"
#include "tests/support/float_model.h"

namespace thimble::testing {
namespace {

TensorId max_pool(FloatModel& model, TensorId x) {
  Pool2d pool;
  pool.window.y = pool.window.x = {.size = 2, .stride = 2};
  return model.add("pool", pool, {x});
}

TensorId fake_quantize(FloatModel& model, TensorId x, float scale, int32_t zero_point) {
  return model.fake_quantize(x, Quantization::per_tensor(scale, zero_point));
}

TEST(Quantize, GivesPerChannelWeightsAndAsymmetricActivations) {
  FloatModel model;
  const TensorId x = model.input("x", {1, 6, 6, 3});
  const TensorId features = model.conv("conv", x, 8, 1, kRelu);
  const TensorId pooled = max_pool(model, features);
  model.output(model.linear("head", model.builder.reshape(pooled, {1, 72}), 5));
  const Graph graph = model.quantize().graph;

  const Node& conv = graph.nodes.front();
  const TensorType& weights = graph[conv.inputs[1]].type;
  const TensorType& bias = graph[conv.inputs[2]].type;
  EXPECT_EQ(weights.dtype, DType::Int8);
  EXPECT_EQ(weights.quantization->scales.size(), 8);
  EXPECT_EQ(bias.dtype, DType::Int32);
  EXPECT_FLOAT_EQ(bias.quantization->scale(3),
                  graph[x].type.scale() * weights.quantization->scale(3));
  EXPECT_EQ(graph[features].type.zero_point(), -128);
  EXPECT_EQ(graph[features].type.quantization, graph[pooled].type.quantization);
  EXPECT_EQ(count_requantizations(graph), 0);
  EXPECT_GT(model.sqnr(graph), 38);
  EXPECT_THAT(model.warnings, ::testing::IsEmpty());
}

// Its two weights cancel on `twice`, which holds one value two times, and leave a faint bias.
TensorId nearly_dead_layer(FloatModel& model, const std::string& name, TensorId twice,
                           float weight) {
  const TensorId y = model.linear(name, twice, 1);
  std::ranges::copy(std::array{weight, -weight}, model.constant_of(y, 1).begin());
  model.constant_of(y, 2)[0] = 1e-6F;
  return y;
}

TEST(Quantize, GivesNearlyDeadLayersScalesThatTheyCanRescaleTo) {
  for (const int weight_bits : {8, 4}) {
    for (const bool shares_scale : {false, true}) {
      SCOPED_TRACE(fmt::format("{} bits, shared: {}", weight_bits, shares_scale));
      FloatModel model;
      const TensorId x = model.input("x", {1, 1});
      Concat concat;
      concat.axis = 1;
      const TensorId twice = model.add("twice", concat, {x, x});
      const TensorId faint = nearly_dead_layer(model, "faint", twice, 0x1p-10F);
      const TensorId strong = nearly_dead_layer(model, "strong", twice, 4);
      model.output(shares_scale ? model.add("both", concat, {faint, strong}) : strong);
      if (!shares_scale) model.output(faint);
      const TemporaryFolder folder;
      QuantizeOptions options;
      options.equalize = false;
      options.int16_layers = {"twice", "faint", "strong"};
      options.settings = folder / "settings.json";
      write_file(folder / "settings.json",
                 fmt::format(R"({{"format_version": 1, "layers": {{"*": {{"weight_bits": {}}}}}}})",
                             weight_bits));
      options.min_sqnr = 0;
      const Graph graph = model.repair(options).graph;

      const Node& node = graph.nodes[Uses(graph).producer(strong).value()];
      const Array& weights = graph[node.inputs[1]].constant.value();
      EXPECT_EQ(graph[strong].type.dtype, DType::Int16);
      EXPECT_EQ(weights.integers()[0] <= 7, weight_bits == 4);
      EXPECT_LT(graph[node.inputs[0]].type.scale() * weights.type().quantization->scale(0) /
                    graph[strong].type.scale(),
                16384);
    }
  }
}

TEST(Quantize, KeepsSixteenBitSumsWithin32BitsWhereThatCostsLittle) {
  const auto largest_code = [](int64_t depth) {
    const Array ones = Array::from_floats({1, depth}, std::vector<float>(depth, 1));
    const TensorType x{DType::Int16, {}, Quantization::per_tensor(1)};
    return quantize(ones, DType::Int8, weight_scales(ones, std::vector<double>{0}, x))
        .integers()[0];
  };
  EXPECT_EQ(largest_code(500), 127);
  EXPECT_LE(largest_code(530) * 530 * 32768, INT32_MAX);
  EXPECT_EQ(largest_code(1000), 127);
}

TEST(Quantize, GivesTheSameBytesOnAnyNumberOfThreads) {
  FloatModel model;
  const TensorId wide = model.conv("conv", model.input("x", {1, 4, 4, 3}), 40, 1, kRelu);
  const TensorId deep = model.conv("depthwise", wide, 40, 40, kRelu);
  model.output(model.linear("head", model.builder.reshape(deep, {1, 640}), 4));
  const Graph one = model.quantize({.threads = 1}).graph;
  const Graph many = model.quantize({.threads = 5}).graph;
  ASSERT_EQ(one.tensors.size(), many.tensors.size());
  for (size_t id = 0; id < one.tensors.size(); ++id) {
    EXPECT_EQ(one.tensors[id].type, many.tensors[id].type);
    EXPECT_EQ(one.tensors[id].constant, many.tensors[id].constant);
  }
}

TEST(Ranges, MethodsTreatOneOutlierDifferently) {
  Random random(3);
  Histogram seen;
  for (int sample = 0; sample < 100; ++sample) {
    Array values = random.floats({40000});
    if (sample == 50) values.mutable_values<float>()[0] = 30;
    seen.add(values.values<float>());
  }
  const Evidence evidence{&seen};
  const auto high = [&](RangeMethod method) {
    return representable({DType::Int8, {}, choose_parameters({&evidence, 1}, DType::Int8, method)})
        .high;
  };
  EXPECT_NEAR(high(RangeMethod::MinMax), 30, 0.1);
  EXPECT_NEAR(high(RangeMethod::Percentile), 1, 0.02);
  // The least of (h + 1)^2 / (12 * 255^2) + 4 * (30 - h)^2 / 4e6 is at 12.6; the tail adds a
  // little.
  EXPECT_NEAR(high(RangeMethod::LeastError), 15, 2.5);
}

TEST(Ranges, LeaveRoomPastFewSamplesOfAnOutput) {
  Histogram seen;
  for (int i = 1; i <= 20; ++i) seen.add(std::vector{std::log(21.0F / static_cast<float>(i))});
  const Evidence evidence{&seen, Interval::everything(), true};
  const Quantization chosen =
      choose_parameters({&evidence, 1}, DType::Int8, RangeMethod::LeastError);
  EXPECT_GT(representable({DType::Int8, {}, chosen}).high, 1.5 * seen.extent().high);
}

TEST(Ranges, HoldDataOnAGridExactly) {
  Histogram seen;
  const Array counts = Array::from_floats({5}, std::vector{-0.75F, 0.0F, 0.25F, 1.5F, 4.0F});
  seen.add(counts.values<float>());
  const Evidence evidence{&seen};
  const Quantization chosen =
      choose_parameters({&evidence, 1}, DType::Int8, RangeMethod::LeastError);
  EXPECT_GT(Noise::between(counts, quantize(counts, DType::Int8, chosen)).decibels(), 120);
}

TEST(Ranges, EndWhereTheReaderSaturates) {
  const auto range_before = [](const auto& op) {
    FloatModel model;
    const TensorId x = model.input("x", {1, 64}, 100);
    model.output(model.add("reader", op, {x}));
    return representable(model.quantize().graph[x].type);
  };
  const Interval tanh = range_before(Pointwise::of(Function::Tanh));
  EXPECT_NEAR(tanh.low, -3.5, 0.3);
  EXPECT_NEAR(tanh.high, 3.5, 0.3);
  const Interval clamp = range_before(Pointwise::of(Function::Clamp, 0, 6));
  EXPECT_NEAR(clamp.low, 0, 0.1);
  EXPECT_NEAR(clamp.high, 6, 0.1);
  const Interval swish = range_before(Pointwise::of(Function::HardSwish));
  EXPECT_GT(swish.low, -3.5);
  EXPECT_GT(swish.high, 98);
  EXPECT_GT(range_before(Softmax{}).low, -1);
}

TEST(Ranges, FitASoftmaxThatIsSpreadThin) {
  FloatModel model;
  const TensorId weights = model.add("softmax", Softmax{}, {model.input("x", {4, 200})});
  const TensorId mixed = model.linear("mix", weights, 8);
  std::ranges::fill(model.constant_of(mixed, 2), 0);
  model.output(mixed);
  EXPECT_GT(model.sqnr(model.quantize().graph), 35);
}

TEST(Ranges, DoNotDependOnTheLayout) {
  const auto parameters = [](bool transposed) {
    FloatModel model;
    const TensorId features = model.conv("conv", model.input("x", {1, 4, 4, 3}), 4);
    model.output(transposed ? model.builder.transpose(features, {0, 3, 1, 2}) : features);
    model.output(model.linear("head", features, 2));
    return model.quantize().graph[features].type.quantization;
  };
  EXPECT_EQ(parameters(true), parameters(false));
}

TEST(Clusters, RequantizeOnlyWhereSharingWouldCostAnotherReader) {
  for (const auto& [reach, read_again, expected] :
       {std::tuple{1.5F, true, 0}, {100.0F, false, 0}, {100.0F, true, 1}}) {
    FloatModel model;
    const TensorId narrow = model.input("narrow", {1, 16});
    Concat concat;
    concat.axis = 1;
    model.output(model.add("cat", concat, {narrow, model.input("wide", {1, 16}, reach)}));
    if (read_again) model.output(model.linear("other", model.builder.reshape(narrow, {2, 8}), 4));
    const Graph graph = model.quantize().graph;
    EXPECT_EQ(count_requantizations(graph), expected) << reach;
    for (size_t i = 0; i < graph.outputs.size(); ++i) EXPECT_GT(model.sqnr(graph, i), 36);
  }
}

TEST(Clusters, CrossMasksAndLeaveThemAlone) {
  FloatModel model;
  const TensorId a = model.input("a", {1, 32});
  const TensorId b = model.input("b", {1, 32}, 1.5F);
  Compare less;
  less.kind = Compare::Kind::Less;
  const TensorId mask = model.add("less", less, {a, b});
  model.output(model.add("where", Where{}, {mask, a, model.builder.scalar(-1.25F)}));
  Reduce argmax;
  argmax.kind = Reduce::Kind::ArgMax;
  argmax.first_axis = 1;
  argmax.end_axis = 2;
  const TensorId index = model.add("argmax", argmax, {b});
  model.output(index);
  const Graph graph = model.quantize().graph;
  EXPECT_EQ(graph[a].type, graph[b].type);
  EXPECT_EQ(graph[a].type, graph[graph.outputs[0].tensor].type);
  EXPECT_EQ(graph[mask].type, model.graph[mask].type);
  EXPECT_EQ(graph[index].type, model.graph[index].type);
}

TEST(Clusters, CalibrateStateOverConsecutiveSteps) {
  FloatModel model;
  const TensorId x = model.input("x", {1, 8});
  const TensorType type{DType::Float32, {1, 8}};
  const TensorId total = model.graph.add_tensor("total", type);
  const TensorId kept = model.add("decay", Pointwise::of(Function::Affine, 0.9F), {total});
  const TensorId next = model.add("add", Binary{}, {kept, model.linear("in", x, 8, kRelu)});
  model.graph.states.push_back({"total", total, next, Array(type)});
  model.output(model.linear("out", next, 4));
  const Graph graph = model.quantize().graph;
  EXPECT_GT(representable(graph[total].type).high, 4);
  EXPECT_GT(model.sqnr(graph), 30);
  EXPECT_GT(model.sqnr(model.quantize({.int16_layers = {"*"}}).graph), 45);
}

TEST(Widths, KeepTheStateOfARecurrentLayerInSixteenBits) {
  FloatModel model;
  std::vector<TensorId> inputs = {model.input("x", {1, 1, 4})};
  const TensorType type{DType::Float32, {1, 1, 6}};
  for (const char* name : {"h", "c"}) {
    model.graph.states.push_back({name, model.graph.add_tensor(name, type), 0, Array(type)});
    inputs.push_back(model.builder.reshape(model.graph.states.back().current, {1, 6}));
  }
  for (const Shape& shape : {Shape{24, 4}, Shape{24, 6}, Shape{24}}) {
    inputs.push_back(model.builder.constant(model.random.floats(shape)));
  }
  const std::vector<TensorId> outputs = model.builder.add_node(make_op(Lstm{}), inputs);
  for (const size_t i : {0, 1}) {
    model.graph.states[i].next = model.builder.reshape(outputs[i + 1], type.shape);
  }
  model.output(outputs[0]);
  const Graph graph = model.quantize().graph;
  for (const State& state : graph.states) EXPECT_EQ(graph[state.current].type.dtype, DType::Int16);
  EXPECT_EQ(graph[outputs[0]].type.dtype, DType::Int8);
  EXPECT_EQ(count_requantizations(graph), 0);
  EXPECT_GT(model.sqnr(graph), 36);
}

TEST(Given, FakeQuantizedParametersAreKeptWithoutCalibration) {
  FloatModel model;
  const TensorId x = fake_quantize(model, model.input("x", {1, 4, 4, 2}), 0.01F, 3);
  const TensorId conv = model.conv("conv", x, 4);
  const TensorId weights = model.graph.nodes.back().inputs[1];
  const Array codes =
      quantize(*model.graph[weights].constant, DType::Int8, Quantization::per_tensor(0.003F));
  ASSERT_EQ(std::ranges::min(codes.integers()), -128);
  model.graph[weights] = {"weights", codes.type(), codes};
  const TensorId pooled = max_pool(model, fake_quantize(model, conv, 0.02F, -7));
  model.output(fake_quantize(model, pooled, 0.015F, -60));
  const Graph graph = model.quantize(nullptr).graph;
  EXPECT_EQ(graph[graph.inputs[0].tensor].type.quantization, Quantization::per_tensor(0.01F, 3));
  EXPECT_EQ(graph[conv].type.quantization, Quantization::per_tensor(0.02F, -7));
  EXPECT_EQ(graph[graph.outputs[0].tensor].type.quantization,
            Quantization::per_tensor(0.015F, -60));
  EXPECT_EQ(graph[graph.nodes[0].inputs[1]].constant, codes);
  EXPECT_EQ(count_requantizations(graph), 1);
  EXPECT_GT(model.sqnr(graph), 45);
}

TEST(Given, AQuantizedGraphStaysAsItIs) {
  FloatModel model;
  model.output(model.linear("b", model.linear("a", model.input("x", {1, 8}), 8, kRelu), 3));
  const std::vector<Sample> samples = model.samples(20);
  model.graph = model.quantize().graph;
  EXPECT_EQ(to_string(model.quantize(nullptr).graph), to_string(model.graph));
  EXPECT_EQ(to_string(model.quantize(&samples).graph), to_string(model.graph));
}

TEST(Float, IsNeverSilent) {
  FloatModel model;
  const TensorId x = model.input("x", {2, 8});
  const TensorId weights = model.linear("maker", x, 8);
  const TensorId bias = model.builder.constant(model.random.floats({2}));
  model.output(model.linear("last", model.add("dynamic", Linear{}, {x, weights, bias}), 3));
  EXPECT_THAT([&] { model.quantize(); }, is_refused_with("'dynamic'", "run time", "--allow-float"));
  EXPECT_THAT([&] { model.quantize({.float_layers = {"last"}}); },
              is_refused_with("'last'", "--allow-float"));

  const Graph graph = model.quantize({.allow_float = true, .float_layers = {"last"}}).graph;
  std::vector<std::string> in_float;
  for (const Node& node : graph.nodes) {
    if (graph.runs_in_float(node)) in_float.push_back(node.as<Convert>() ? "convert" : node.name);
  }
  EXPECT_THAT(in_float, ::testing::ElementsAre("convert", "convert", "dynamic", "last", "convert"));
  EXPECT_GT(model.sqnr(graph), 30);
}

class SettingsFile : public ::testing::Test {
 protected:
  SettingsFile() { model_.output(last_); }

  Graph quantize_with(const std::string& text) {
    write_file(folder_ / "settings.json", text);
    return model_.quantize({.settings = folder_ / "settings.json"}).graph;
  }

  TemporaryFolder folder_;
  FloatModel model_;
  TensorId x_ = model_.input("x", {1, 8});
  TensorId first_ = model_.linear("body.1", x_, 8, kRelu);
  TensorId tenth_ = model_.linear("body.10", first_, 8, kRelu);
  TensorId last_ = model_.linear("head", tenth_, 4);
};

TEST_F(SettingsFile, FixesPrecisionsAndRangesByModule) {
  const Graph graph = quantize_with(
      "\xEF\xBB\xBF"
      R"({"format_version": 1, "layers": {
      "body": {"precision": "int16"}, "body.1": {"precision": "int8"},  // the later one holds
      "h*d": {"range": [-2, 8.2]}, "x": {"range": [-1.28, 1.27]}}})");
  EXPECT_EQ(graph[first_].type.dtype, DType::Int8);
  EXPECT_EQ(graph[tenth_].type.dtype, DType::Int16);
  EXPECT_FLOAT_EQ(graph[last_].type.scale(), 0.04F);
  EXPECT_EQ(graph[last_].type.zero_point(), -78);
  EXPECT_FLOAT_EQ(graph[x_].type.scale(), 0.01F);
  EXPECT_EQ(count_requantizations(graph), 2);
  EXPECT_GT(model_.sqnr(graph), 25);
}

TEST_F(SettingsFile, NamesEachMistake) {
  const auto with_layers = [](const std::string& layers) {
    return R"({"format_version": 1, "layers": {)" + layers + "}}";
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"precision: 16", "is not JSON"},
      {std::string(100000, '['), "nested"},
      {R"({"layers": {}})", "format_version"},
      {R"({"format_version": 2, "layers": {}})", "reads version 1"},
      {with_layers(R"("haed": {})"), "no layer or input 'haed'; the nearest names are: head"},
      {with_layers(R"("head": "int16")"), "should have an object"},
      {with_layers(R"("head": {"precision": 16})"), "the precision 16"},
      {with_layers(R"("head": {"bits": 16})"), "unknown key \"bits\""},
      {with_layers(R"("head": {"range": [1, 0]})"), "low below high"},
      {with_layers(R"("head": {"range": [0, 1e300]})"), "the range"},
      {with_layers(R"("head": {"precision": "float"})"), "--allow-float"}};
  for (const auto& mistake : cases) {
    EXPECT_THAT([&] { quantize_with(mistake.first); }, is_refused_with(mistake.second));
  }
}

}  // namespace
}  // namespace thimble::testing
