#include "tests/graphs/generator.h"

#include "compiler/ops/binary.h"
#include "compiler/ops/pointwise.h"
#include "tests/graphs/block_moves.h"

namespace thimble::testing {
namespace {

constexpr int64_t kMostElements = 4000;
constexpr int kSamples = 4;
// Outermost branches and loops. More make a graph that takes seconds to plan.
constexpr int kMostStatements = 2;

Shape random_input_shape(Random& random) {
  const int64_t batch = random.pick({1, 1, 1, 1, 2, 3});
  const int64_t channels = random.chance(0.4F) ? random.pick({1, 3}) : awkward_channels(random);
  const int64_t side = channels * batch > 16 ? 5 : 13;
  return random.pick<Shape>({{batch, channels, random.integer(1, side), random.integer(1, side)},
                             {batch, channels, random.integer(3, side), random.integer(3, side)},
                             {batch, channels, random.integer(1, 2 * side)},
                             {batch, channels}});
}

// Centred or one-sided, so that zero points reach both ends.
Array random_data(Random& random, const Shape& shape, float offset, float magnitude) {
  Array data = random.floats(shape);
  for (float& value : data.mutable_values<float>()) value = (value + offset) * magnitude;
  return data;
}

// A running mean of `x`, kept from one sample to the next.
TensorId with_state(Builder& b, TensorId x) {
  const TensorType type = b.type(x);
  const TensorId state = b.graph().add_tensor("state", type);
  const TensorId next = b.add(Pointwise::of(Function::Affine, 0.5F), {b.add(Binary{}, {x, state})});
  b.graph().states.push_back({"state", state, next, Array(type)});
  return next;
}

}  // namespace

Recipe Recipe::from_seed(uint32_t seed) {
  Random random(seed);
  Recipe recipe{seed, std::vector<uint32_t>(random.integer(1, 9))};
  for (uint32_t& step : recipe.steps) step = static_cast<uint32_t>(random.integer(0, INT32_MAX));
  return recipe;
}

RandomModel build_model(const Recipe& recipe) {
  RandomModel model{{.channels_first = true}, std::vector<Sample>(kSamples)};
  Builder b(model.graph);
  Random random(~recipe.seed);
  const bool cnn = random.chance(0.3F);
  const std::span<const Move> moves = cnn ? image_moves() : all_moves();
  std::vector<TensorId> reals;
  for (int64_t count = random.pick({1, 1, 1, 2}); count > 0; --count) {
    const Shape shape =
        cnn ? Shape{1, random.pick({1, 3, 4}), random.integer(9, 24), random.integer(1, 9)}
            : random_input_shape(random);
    reals.push_back(b.input(fmt::format("input{}", reals.size()), {DType::Float32, shape}));
    const float offset = random.pick({0.0F, 0.0F, 0.4F, 1.0F, -1.0F});
    const float magnitude = random.pick({1.0F, 1.0F, 2.0F, 3.0F, 1e-3F, 300.0F});
    for (Sample& sample : model.samples)
      sample.push_back(random_data(random, shape, offset, magnitude));
  }

  std::vector<TensorId> outputs;
  int statements = 0;
  for (const uint32_t seed : recipe.steps) {
    Random step(seed);
    b.set_layer(fmt::format("step{}", reals.size()));
    for (int attempt = 0; attempt < 8; ++attempt) {
      const TensorId x =
          step.chance(0.8F) ? reals.back() : reals[step.integer(0, std::ssize(reals) - 1)];
      const size_t nodes = model.graph.nodes.size();
      const size_t states = model.graph.states.size();
      const size_t kept = outputs.size();
      Workshop workshop{b, step, reals, outputs};
      try {
        Move move = moves[step.integer(0, std::ssize(moves) - 1)];
        if (Random apart(seed * 5 + attempt);
            statements < kMostStatements && apart.chance(recipe.blocks))
          move = apart.pick<Move>({branch_on_turn, loop_around});
        TensorId y = move(workshop, x);
        if (b.type(y).rank() == 0) y = b.reshape(y, {1});  // the moves expect an axis
        statements += move == branch_on_turn || move == loop_around ? 1 : 0;
        if (b.type(y).elements() > 0 && b.type(y).elements() <= kMostElements) {
          reals.push_back(step.chance(0.03F) ? with_state(b, y) : y);
          break;
        }
      } catch (const UserError&) {
        // The move does not suit this tensor.
      }
      model.graph.nodes.resize(nodes);
      model.graph.states.resize(states);
      outputs.resize(kept);
    }
  }

  // Apart from the steps, so that a seed keeps its graph.
  if (Random extra(recipe.seed * 3 + 1); extra.chance(0.15F)) {
    Workshop workshop{b, extra, reals, outputs};
    b.set_layer("power");
    if (b.type(reals.back()).rank() > 0) outputs.push_back(power(workshop, reals.back()));
  }

  if (model.graph.inputs.back().name == kTurnInput) {
    for (int64_t turn = 0; turn < kSamples; ++turn)
      model.samples[turn].push_back(Array::from_integers({DType::Int32}, {&turn, 1}));
  }

  const Uses uses(model.graph);
  for (const TensorId id : reals) {
    const bool wanted = uses.readers(id).empty() || id == reals.back() || random.chance(0.05F);
    if (wanted && std::ranges::count(outputs, id) == 0) outputs.push_back(id);
  }
  for (const TensorId id : outputs) b.output(fmt::format("output{}", id), id);
  return model;
}

}  // namespace thimble::testing
