#include "compiler/ops/support/recurrent.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "compiler/ops/gru.h"
#include "compiler/ops/lstm.h"
#include "compiler/ops/support/evaluate.h"
#include "compiler/quantize/noise.h"
#include "tests/kernels/tables.h"
#include "tests/support/kernel_harness.h"

namespace thimble::testing {
namespace {

enum class CellKind : uint8_t { Lstm, ClippedLstm, Gru, EarlyResetGru };

struct RecurrentCase {
  CellKind kind;
  recurrent::Sizes n;
  float gain = 1;
  std::optional<DType> dtype;        // else any, operand by operand
  std::optional<int> lowest_nibble;  // for 4-bit weights
};

TestLayer recurrent_layer(Random& random, const RecurrentCase& spec) {
  const auto [steps, batch, input, hidden] = spec.n;
  const bool is_lstm = spec.kind == CellKind::Lstm || spec.kind == CellKind::ClippedLstm;
  Lstm lstm;
  Gru gru;
  lstm.reverse = gru.reverse = random.chance(0.3F);
  lstm.cell_clip = spec.kind == CellKind::ClippedLstm ? 0.4F : 0;
  gru.reset_after = spec.kind == CellKind::Gru;
  const int64_t rows = hidden * (is_lstm ? Lstm::kGates : Gru::kGates);
  const auto width = [&] { return spec.dtype.value_or(random.pick({DType::Int8, DType::Int16})); };
  const auto weights = [&](const Shape& shape) {
    Array values = random.floats(shape);
    const float depth = shape.size() == 2 ? static_cast<float>(shape[1]) : 4;
    for (float& value : values.mutable_values<float>()) {
      if (spec.lowest_nibble)
        value = static_cast<float>(random.integer(*spec.lowest_nibble, 7)) / 7;
      value *= spec.gain / std::sqrt(depth);
    }
    return Operand{values, true};
  };
  const auto state = [&] {
    TensorType type = random.activation_type({batch, hidden}, width());
    if (random.chance(0.5F)) type.quantization->scales[0] /= 32;  // leaves h no headroom
    return Operand{random.array(type), random.chance(0.3F)};
  };
  std::vector<Operand> operands{{random.activations({steps, batch, input}, width())}, state()};
  if (is_lstm) operands.push_back(state());
  operands.insert(operands.end(),
                  {weights({rows, input}), weights({rows, hidden}), weights({rows})});
  if (!is_lstm) operands.push_back(weights({rows}));
  return make_layer(is_lstm ? make_op(lstm) : make_op(gru), operands);
}

constexpr std::array kCellKinds{CellKind::Lstm, CellKind::ClippedLstm, CellKind::Gru,
                                CellKind::EarlyResetGru};

TEST(Recurrent, KernelsMatchTheReference) {
  Random random(7);
  std::vector<TestLayer> layers;
  for (const CellKind kind : kCellKinds) {
    // Depths on both sides of what fits Helium's registers, and of the DSP loop's unrolling.
    for (const int64_t most : {4, 20, 75}) {
      const recurrent::Sizes n{random.integer(1, 5), random.integer(1, 2),
                               random.integer(most * 2 / 3, most), random.integer(most / 2, most)};
      layers.push_back(recurrent_layer(random, {kind, n, random.pick({1.0F, 1.0F, 6.0F})}));
    }
  }
  layers.push_back(recurrent_layer(random, {CellKind::Lstm, {2, 1, 48, 32}}));
  layers.push_back(recurrent_layer(random, {CellKind::Gru, {2, 1, 1, 1}}));
  layers.push_back(recurrent_layer(random, {CellKind::Gru, {3, 1, 9, 6}, 1e5F}));
  // A single step multiplies the codes of an int8 h.
  for (const CellKind kind : kCellKinds) {
    const recurrent::Sizes n{1, random.integer(1, 2), random.integer(3, 40),
                             random.integer(9, 120)};
    layers.push_back(recurrent_layer(random, {kind, n, 1, DType::Int8}));
  }
  // Helium takes these columns in several bands.
  for (const DType dtype : {DType::Int8, DType::Int16})
    layers.push_back(recurrent_layer(random, {CellKind::Gru, {2, 1, 261, 11}, 1, dtype}));
  check_kernels("cortex-m55", layers, {.prefix = "helium."});
  check_kernels("cortex-m55", layers, {.prefix = "helium.", .simulator = {.compiler = "clang"}});
  check_kernels("cortex-m4", layers);
  check_kernels("cortex-m0plus", layers, {.prefix = "armv6m."});
  std::vector<TestLayer> floats;
  for (const size_t index : {1, 4, 7, 10}) floats.push_back(in_float(layers[index]));
  check_kernels("cortex-m55", floats);
  layers.insert(layers.end(), floats.begin(), floats.end());
  check_kernels("host", layers);
}

TEST(Recurrent, KernelsHoldFourBitWeightsTwoToAByte) {
  Random random(9);
  std::vector<TestLayer> layers;
  for (const CellKind kind : kCellKinds) {
    for (const int lowest : {-7, -8}) {
      const recurrent::Sizes n{2, 1, random.integer(30, 70), random.integer(30, 40)};
      Random same = random;  // so that both have the same types, and tables besides the weights
      const TestLayer bytes = recurrent_layer(same, {kind, n});
      layers.push_back(recurrent_layer(random, {kind, n, 1, {}, lowest}));
      const int64_t weights = bytes.graph.macs(bytes.graph.nodes[0]) / n.steps;
      for (const auto& [target, prefix] : kTunedFamilies) {
        EXPECT_GE(table_bytes(bytes, target, prefix) - table_bytes(layers.back(), target, prefix),
                  weights / 2)
            << target;
      }
    }
  }
  layers.push_back(recurrent_layer(random, {CellKind::Gru, {2, 1, 3, 2}, 1, {}, -7}));
  for (const auto& [target, prefix] : kTunedFamilies)
    check_kernels(target, layers, {.prefix = prefix});
}

TEST(Recurrent, AStepFromCodesFollowsTheFloatCell) {
  Random random(9);
  for (const CellKind kind : kCellKinds) {
    const TestLayer layer = recurrent_layer(random, {kind, {1, 3, 8, 16}, 1, DType::Int8});
    const TestLayer real = in_float(layer);
    EXPECT_GT(Noise::between(Interpreter(real.graph).run(real.inputs)[0],
                             Interpreter(layer.graph).run(layer.inputs)[0])
                  .decibels(),
              30);
  }
}

TEST(Recurrent, IntegerCellsDoNotDriftOverLongSequences) {
  Random random(8);
  for (const CellKind kind : kCellKinds) {
    const TestLayer layer = recurrent_layer(random, {kind, {400, 1, 8, 16}, 1, DType::Int16});
    const TestLayer real = in_float(layer);
    const Sample expected = Interpreter(real.graph).run(real.inputs);
    const Sample actual = Interpreter(layer.graph).run(layer.inputs);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_GT(Noise::between(expected[i], actual[i]).decibels(), 38) << static_cast<int>(kind);
    }
  }
}

}  // namespace
}  // namespace thimble::testing
