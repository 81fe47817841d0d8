#include "tests/memory/sketch.h"

#include "compiler/ops/reshape.h"

namespace thimble::testing {

TensorId Sketch::tensor(int64_t rows, int64_t row_bytes) {
  return graph_.add_tensor(fmt::format("t{}", graph_.tensors.size()),
                           {DType::Int8, {1, rows, row_bytes}});
}

RowOperand Sketch::operand(TensorId id, std::optional<RowWindow> window) const {
  return {id, rows(id), row_bytes(id), window};
}

TensorId Sketch::append(const std::vector<TensorId>& inputs, TensorId output, NodeAccess how) {
  if (auto* access = std::get_if<Access>(&how)) {
    access->node = static_cast<int>(nodes_.size());
    access->cycles = 20 * static_cast<double>(bytes(output));
    access->cycles_per_call = 60;
  }
  // The planner only asks an operator for its name.
  graph_.nodes.push_back(
      {fmt::format("layer{}", nodes_.size()), make_op(Reshape{}), inputs, {output}});
  nodes_.push_back(std::move(how));
  return output;
}

TensorId Sketch::input(int64_t rows, int64_t row_bytes) {
  graph_.inputs.push_back({{"x"}, tensor(rows, row_bytes)});
  return graph_.inputs.back().tensor;
}

void Sketch::output(TensorId id) { graph_.outputs.push_back({{"y"}, id}); }

TensorId Sketch::state(int64_t rows, int64_t row_bytes) {
  const TensorId id = tensor(rows, row_bytes);
  graph_.states.push_back({"state", id, id, Array(graph_[id].type)});
  return id;
}

void Sketch::update(TensorId state, TensorId next) {
  std::ranges::find(graph_.states, state, &State::current)->next = next;
}

TensorId Sketch::window(TensorId x, RowWindow window, int64_t row_bytes, int64_t scratch_bytes) {
  const TensorId y =
      tensor((rows(x) + 2 * window.pad - window.size) / window.stride + 1, row_bytes);
  return append({x}, y,
                Access{.inputs = {operand(x, window)},
                       .outputs = {operand(y, RowWindow{})},
                       .scratch_bytes = scratch_bytes,
                       .rows = rows(y),
                       .rows_per_pass = 1});
}

TensorId Sketch::add(TensorId a, TensorId b) {
  const TensorId y = tensor(rows(a), row_bytes(a));
  return append({a, b}, y,
                Access{.inputs = {operand(a, RowWindow{}), operand(b, RowWindow{})},
                       .outputs = {operand(y, RowWindow{})},
                       .rows = rows(y),
                       .rows_per_pass = 1,
                       .in_place = true});
}

TensorId Sketch::dense(const std::vector<TensorId>& inputs, int64_t rows, int64_t row_bytes) {
  const TensorId y = tensor(rows, row_bytes);
  Access access{.outputs = {operand(y, std::nullopt)}};
  for (const TensorId id : inputs) access.inputs.push_back(operand(id, std::nullopt));
  return append(inputs, y, access);
}

TensorId Sketch::reduce(TensorId x, int64_t bytes) {
  const TensorId y = tensor(1, bytes);
  return append({x}, y,
                Access{.inputs = {operand(x, RowWindow{})},
                       .outputs = {operand(y, std::nullopt)},
                       .scratch_bytes = 4 * bytes,
                       .rows = rows(x),
                       .accumulates = true});
}

TensorId Sketch::view(TensorId x, int64_t offset, int64_t rows, int64_t row_bytes) {
  return append({x}, tensor(rows, row_bytes), View{offset});
}

TensorId Sketch::interleave(TensorId a, TensorId b) {
  const TensorId y = tensor(rows(a), row_bytes(a) + row_bytes(b));
  return append({a, b}, y,
                Access{.inputs = {operand(a, RowWindow{}), operand(b, RowWindow{})},
                       .outputs = {operand(y, RowWindow{})},
                       .rows = rows(y),
                       .rows_per_pass = 1,
                       .interleaves = true});
}

TensorId Sketch::join(const std::vector<TensorId>& parts) {
  int64_t total = 0;
  for (const TensorId part : parts) total += bytes(part);
  const int64_t width = total % row_bytes(parts[0]) == 0 ? row_bytes(parts[0]) : total;
  return append(parts, tensor(total / width, width), Join{});
}

Plan Sketch::plan(const MemoryOptions& options) const {
  Plan plan = plan_memory(problem(options));
  check_limit(problem(options), plan);
  check_plan(problem(options), plan);
  return plan;
}

Sketch random_sketch(Random& random, int layers) {
  Sketch sketch;
  const auto width = [&] { return random.pick<int64_t>({1, 3, 4, 8, 10, 16, 33, 64}); };
  std::vector<TensorId> made;
  std::vector<TensorId> states;
  for (int64_t count = random.pick({0, 0, 1, 2}); count > 0; --count) {
    made.push_back(states.emplace_back(sketch.state(4, 8)));
  }
  for (int64_t count = random.integer(1, 2); count > 0; --count)
    made.push_back(sketch.input(random.integer(1, 24), width()));
  const auto any = [&] { return made[random.integer(0, std::ssize(made) - 1)]; };
  const auto like = [&](TensorId x) {
    std::vector<TensorId> same;
    std::ranges::copy_if(made, std::back_inserter(same), [&](TensorId id) {
      return sketch.rows(id) == sketch.rows(x) && sketch.row_bytes(id) == sketch.row_bytes(x);
    });
    return same[random.integer(0, std::ssize(same) - 1)];
  };

  for (int layer = 0; layer < layers; ++layer) {
    const TensorId x = random.chance(0.75F) ? made.back() : any();
    const int64_t kind = random.integer(0, 13);
    if (kind < 2) {
      made.push_back(sketch.add(x, like(x)));
    } else if (kind == 2) {
      made.push_back(sketch.interleave(x, like(x)));
    } else if (kind == 3) {
      made.push_back(sketch.dense({x, any()}, random.integer(1, 16), width()));
    } else if (kind == 4) {
      made.push_back(sketch.reduce(x, width()));
    } else if (kind == 5) {
      const int64_t skipped = random.integer(0, sketch.rows(x) - 1) / 4 * 4;
      made.push_back(sketch.view(x, skipped * sketch.row_bytes(x),
                                 random.integer(1, sketch.rows(x) - skipped), sketch.row_bytes(x)));
    } else if (kind == 6 && sketch.bytes(x) % kTensorAlignment == 0 && sketch.bytes(x) < 2000) {
      made.push_back(sketch.join({x, any()}));
    } else {
      const int64_t size = random.pick({1, 1, 2, 3, 3, 5});
      const int64_t pad = size > sketch.rows(x) || random.chance(0.7F) ? size / 2 : 0;
      made.push_back(sketch.window(x, {size, random.pick({1, 1, 1, 2, 3}), pad},
                                   random.chance(0.5F) ? sketch.row_bytes(x) : width(),
                                   random.pick({0, 0, 20, 100})));
    }
  }
  sketch.output(made.back());
  if (random.chance(0.4F)) sketch.output(any());
  for (const TensorId state : states) {
    const TensorId next = random.chance(0.5F) ? like(state) : sketch.dense({any()}, 4, 8);
    sketch.update(state, next);
  }
  return sketch;
}

}  // namespace thimble::testing
