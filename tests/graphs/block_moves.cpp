#include "tests/graphs/block_moves.h"

#include <algorithm>
#include <bit>

#include "compiler/ops/binary.h"
#include "compiler/ops/compare.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/compose/control.h"
#include "compiler/ops/pointwise.h"

namespace thimble::testing {
namespace {

using compose::Tensors;

constexpr int kDeepestBlocks = 3;
constexpr int64_t kLargestInBlock = 2000;
constexpr int64_t kTurns = 4;

TensorId integer_constant(Builder& b, const Shape& shape, const std::vector<int64_t>& values) {
  return b.constant(Array::from_integers({DType::Int32, shape}, values));
}

// values[the number of the sample]
TensorId by_turn(Builder& b, const std::vector<int64_t>& values) {
  const auto port = std::ranges::find(b.graph().inputs, kTurnInput, &Port::name);
  const TensorId turn =
      port != b.graph().inputs.end() ? port->tensor : b.input(kTurnInput, {DType::Int32});
  return compose::row_at(b, integer_constant(b, {kTurns}, values), turn);
}

TensorId is_less(Builder& b, TensorId x, TensorId y) {
  Compare op;
  op.kind = Compare::Kind::Less;
  return b.add(op, {x, y});
}

// Its elements over and over, or the first few.
TensorId fitted_to(Builder& b, TensorId x, const Shape& shape) {
  const int64_t count = b.type(x).elements();
  const TensorId many =
      compose::tile(b, b.reshape(x, {count}), {ceil_div(element_count(shape), count)});
  return b.shape(x) == shape
             ? x
             : b.reshape(compose::slice(b, many, 0, 0, element_count(shape)), shape);
}

// Up to three moves, in a block that these samples reach.
TensorId some_moves(Workshop& outer, TensorId x, unsigned samples) {
  Graph& graph = outer.b.graph();
  if (outer.depth == kDeepestBlocks) user_error("the blocks nest deeply enough");
  Tensors reals = outer.reals;
  Tensors unused_outputs;
  Workshop w{outer.b, outer.random, reals, unused_outputs, samples, outer.depth + 1};
  // No move takes a scalar.
  for (int64_t count = w.random.integer(0, 2); count > 0 && w.b.type(x).rank() > 0; --count) {
    const size_t nodes = graph.nodes.size();
    const size_t states = graph.states.size();
    const Move move = w.random.chance(0.2F)
                          ? w.random.pick<Move>({branch_on_turn, loop_around})
                          : all_moves()[w.random.integer(0, std::ssize(all_moves()) - 1)];
    try {
      const TensorId y = move(w, x);
      if (graph.states.size() == states && w.b.type(y).elements() > 0 &&
          w.b.type(y).elements() <= kLargestInBlock) {
        x = reals.emplace_back(y);
        continue;
      }
    } catch (const UserError&) {
      // The move does not suit this tensor.
    }
    graph.nodes.resize(nodes);
    graph.states.resize(states);
  }
  return x;
}

}  // namespace

TensorId branch_on_turn(Workshop& w, TensorId x) {
  Builder& b = w.b;
  if (std::popcount(w.samples) < 2) user_error("one sample cannot take both ways");
  unsigned taking = 0;
  while (taking == 0 || taking == w.samples)
    taking = w.samples & static_cast<unsigned>(w.random.integer(0, 15));
  std::vector<int64_t> flags;
  for (int64_t turn = 0; turn < kTurns; ++turn) flags.push_back(taking >> turn & 1);
  const TensorId condition = is_less(b, integer_constant(b, {}, {0}), by_turn(b, flags));

  const int64_t count = w.random.pick({1, 1, 2});
  std::vector<Shape> shapes;
  const Tensors results = compose::branch(b, condition, [&](bool side) {
    Tensors own;
    for (int64_t i = 0; i < count; ++i) {
      TensorId y = some_moves(w, own.empty() || w.random.chance(0.5F) ? x : own.back(),
                              side ? taking : w.samples & ~taking);
      if (side) shapes.push_back(b.shape(y));
      if (!side && w.random.chance(0.1F)) y = b.constant(w.random.floats(shapes[i]));
      own.push_back(fitted_to(b, y, shapes[i]));
    }
    return own;
  });
  w.outputs.insert(w.outputs.end(), results.begin() + 1, results.end());
  return results[0];
}

TensorId loop_around(Workshop& w, TensorId x) {
  Builder& b = w.b;
  const Shape whole = b.shape(x);
  if (whole.empty() || b.type(x).elements() > kLargestInBlock)
    user_error("it is no small sequence");
  const bool has_test = w.random.chance(0.4F);
  const bool scans = !has_test && whole[0] > 1 && whole[0] <= 5 && w.random.chance(0.7F);
  const Shape shape = scans ? Shape(whole.begin() + 1, whole.end()) : whole;
  compose::LoopSource source{.rounds = scans ? whole[0] : w.random.integer(2, 3),
                             .reverse = !has_test && w.random.chance(0.3F)};
  for (int64_t count = w.random.pick({1, 1, 2, 3}); count > 0; --count)
    source.initial.push_back(w.random.chance(0.5F) ? fitted_to(b, x, shape)
                                                   : b.constant(w.random.floats(shape)));

  unsigned samples = w.samples;
  if (has_test) {
    std::vector<int64_t> rounds;
    for (int64_t turn = 0; turn < kTurns; ++turn) {
      rounds.push_back(
          w.random.integer(turn == std::countr_zero(w.samples) ? 1 : 0, source.rounds));
      if (rounds.back() == 0) samples &= ~(1U << turn);
    }
    source.test = [&b, wanted = by_turn(b, rounds)](const Tensors& parameters) {
      return Tensors{is_less(b, parameters[0], wanted)};
    };
  }
  const bool stacks = !has_test && w.random.chance(0.5F);
  source.step = [&](const Tensors& parameters) {
    const TensorId drive = scans ? compose::row_at(b, x, parameters[0]) : x;
    const TensorId y = some_moves(w, b.add(Binary{}, {parameters.back(), drive}), samples);
    // The carried values move along a queue, or change places.
    Tensors next{b.add(Pointwise::of(Function::Tanh), {fitted_to(b, y, shape)})};
    next.insert(next.end(), parameters.begin() + 1, parameters.end() - 1);
    if (next.size() == 3 && w.random.chance(0.5F)) next[1] = parameters.back();
    if (stacks) next.push_back(w.random.pick({y, next[0], parameters.back()}));
    return next;
  };
  Tensors results = compose::loop(b, source);
  if (stacks) std::swap(results.front(), results.back());
  for (const TensorId id : std::span(results).subspan(1)) {
    if (!b.value(id) && w.random.chance(0.5F)) w.outputs.push_back(id);
  }
  return results[0];
}

}  // namespace thimble::testing
