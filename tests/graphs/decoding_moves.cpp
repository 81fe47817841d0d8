// The parts of a Transformer that become operators of their own, spelled as a model would.

#include <array>

#include "compiler/ops/binary.h"
#include "compiler/ops/compare.h"
#include "compiler/ops/compose/compose.h"
#include "compiler/ops/gather.h"
#include "compiler/ops/pointwise.h"
#include "compiler/ops/scatter.h"
#include "tests/graphs/moves.h"

namespace thimble::testing {
namespace {

TensorId product_of(Workshop& w, Binary::Kind kind, TensorId a, TensorId b) {
  Binary op;
  op.kind = kind;
  return w.b.add(op, {a, b});
}

// Some of x's elements, under this shape.
TensorId projected(Workshop& w, TensorId x, const Shape& shape) {
  const int64_t size = std::min<int64_t>(w.b.type(x).elements(), 24);
  const TensorId flat =
      compose::slice(w.b, w.b.reshape(x, {1, w.b.type(x).elements()}), 1, 0, size);
  const TensorId weights = w.b.constant(w.random.floats({element_count(shape), size}));
  const TensorId y = compose::linear(w.b, flat, weights, std::nullopt);
  return w.b.reshape(w.b.add(Pointwise::of(Function::Tanh), {y}), shape);
}

// An index below `count` that changes from run to run.
TensorId chosen_index(Workshop& w, TensorId x, int64_t count) {
  return compose::reduce(w.b, projected(w, x, {count}), Reduce::Kind::ArgMax, {0}, true);
}

TensorId rotated(Workshop& w, TensorId x, TensorId cosines, TensorId sines, bool interleaved) {
  using enum Binary::Kind;
  Shape shape = w.b.shape(x);
  const int axis = static_cast<int>(shape.size()) - 1;
  const int64_t pairs = shape.back() / 2;
  const TensorId a = compose::slice(w.b, x, axis, 0, pairs, interleaved ? 2 : 1);
  const TensorId b =
      compose::slice(w.b, x, axis, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  std::vector parts{
      product_of(w, Sub, product_of(w, Mul, a, cosines), product_of(w, Mul, b, sines)),
      product_of(w, Add, product_of(w, Mul, a, sines), product_of(w, Mul, b, cosines))};
  if (!interleaved) return compose::concat(w.b, parts, axis);
  Shape column = w.b.shape(a);
  column.push_back(1);
  for (TensorId& part : parts) part = w.b.reshape(part, column);
  return w.b.reshape(compose::concat(w.b, parts, axis + 1), shape);
}

}  // namespace

TensorId rotate_pairs(Workshop& w, TensorId x) {
  const Shape shape = w.b.shape(x);
  if (shape.size() < 2 || shape.back() % 2 != 0) user_error("no pairs");
  const Shape table{shape[shape.size() - 2], shape.back() / 2};
  const TensorId cosines = w.b.constant(w.random.floats(table));
  const TensorId sines = w.b.constant(w.random.floats(table));
  return rotated(w, x, cosines, sines, w.random.chance(0.5F));
}

TensorId decode_step(Workshop& w, TensorId x) {
  const int64_t heads = w.random.integer(1, 2);
  const int64_t group = w.random.integer(1, 3);
  const int64_t depth = w.random.pick({4, 6, 8, 16});
  const int64_t length = w.random.pick({5, 8, 19});
  const TensorId position = chosen_index(w, x, length);
  const auto cached = [&](TensorId update) {
    const TensorType type{DType::Float32, {heads, length, depth}};
    const std::string name = fmt::format("cache{}", w.b.graph().states.size());
    const TensorId current = w.b.graph().add_tensor(name, type);
    Scatter op;
    op.axis = 1;
    const TensorId next = w.b.add(op, {current, position, update});
    w.b.graph().states.push_back({name, current, next, w.random.floats(type.shape)});
    const TensorId each = w.b.reshape(next, {heads, 1, length, depth});
    return w.b.reshape(compose::expand(w.b, each, {heads, group, length, depth}),
                       {heads * group, length, depth});
  };
  std::array<TensorId, 2> angles{};
  for (TensorId& row : angles)
    row = w.b.add(Gather{}, {w.b.constant(w.random.floats({length, depth / 2})), position});
  const bool interleaved = w.random.chance(0.5F);
  const auto turned = [&](int64_t count) {
    return rotated(w, projected(w, x, {count, 1, depth}), angles[0], angles[1], interleaved);
  };
  const TensorId queries = turned(heads * group);
  const TensorId keys = cached(turned(heads));
  const TensorId values = cached(projected(w, x, {heads, 1, depth}));

  std::vector<int64_t> steps;
  for (int64_t step = 0; step < length; ++step) steps.push_back(step);
  Compare visible;
  visible.kind = w.random.pick({Compare::Kind::LessEqual, Compare::Kind::NotEqual});
  const TensorId mask = w.b.add(
      visible, {w.b.constant(Array::from_integers({DType::Int32, {length}}, steps)), position});
  const TensorId scores = compose::matmul(w.b, queries, w.b.transpose(keys, {0, 2, 1}));
  return compose::matmul(w.b, w.b.add(Softmax{}, {scores, mask}), values);
}

TensorId attend_to_all(Workshop& w, TensorId x) {
  const int64_t heads = w.random.integer(1, 2);
  const int64_t depth = w.random.pick({4, 6, 12, 20});
  const int64_t length = w.random.pick({9, 19, 34});
  const TensorId queries = projected(w, x, {heads, w.random.integer(7, 21), depth});
  const TensorId keys = w.b.transpose(projected(w, x, {heads, length, depth}), {0, 2, 1});
  const TensorId weights = w.b.add(Softmax{}, {compose::matmul(w.b, queries, keys)});
  return compose::matmul(w.b, weights, projected(w, x, {heads, length, w.random.integer(1, 9)}));
}

TensorId tied_table(Workshop& w, TensorId x) {
  const int64_t rows = w.random.integer(2, 40);
  const int64_t depth = awkward_channels(w.random);
  const TensorId table = w.b.constant(w.random.floats({rows, depth}));
  const TensorId row = w.b.add(Gather{}, {table, chosen_index(w, x, rows)});
  const TensorId gate = w.b.add(Pointwise::of(Function::Silu), {projected(w, x, {1, depth})});
  return compose::linear(w.b, product_of(w, Binary::Kind::Mul, gate, row), table, std::nullopt);
}

}  // namespace thimble::testing
