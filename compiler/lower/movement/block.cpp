#include "compiler/lower/movement/block.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <ranges>

namespace thimble::movement {
namespace {

constexpr double kCyclesPerPosition = 25;  // of a scalar::Nest
constexpr double kCyclesPerBlock = 30;
constexpr double kPortableCyclesPerByte = 12;

// Joins the loops that continue each other, and returns the bytes of the innermost run.
int64_t simplify_loops(BlockShape& shape) {
  std::vector<CopyLoop> loops;
  for (const CopyLoop& loop : shape.loops) {
    if (loop.count == 1) continue;
    if (!loops.empty() && loops.back().from == loop.count * loop.from &&
        loops.back().to == loop.count * loop.to) {
      loops.back() = {loops.back().count * loop.count, loop.from, loop.to};
    } else {
      loops.push_back(loop);
    }
  }
  int64_t run = shape.element_bytes;
  if (!loops.empty() && loops.back().to == run && (shape.fills || loops.back().from == run)) {
    run *= loops.back().count;
    loops.pop_back();
  }
  shape.loops = std::move(loops);
  return run;
}

int64_t common_alignment(const BlockShape& shape) {
  int64_t alignment = 4;
  for (const int64_t offset : shape.offsets) alignment = std::gcd(alignment, offset);
  for (const CopyLoop& loop : shape.loops)
    alignment = std::gcd(alignment, std::gcd(loop.from, loop.to));
  if (shape.rows) alignment = std::gcd(alignment, std::gcd(shape.rows->from, shape.rows->to));
  return alignment;
}

double positions(const std::vector<CopyLoop>& loops) {
  double count = 1;
  for (const CopyLoop& loop : loops) count *= static_cast<double>(loop.count);
  return count;
}

Fields block_fields(Value routine, int64_t count, const std::vector<CopyLoop>& outer) {
  std::vector<std::vector<int64_t>> loops;
  for (const CopyLoop& loop : outer) loops.push_back({loop.count, loop.from, loop.to});
  return {{"lines", std::move(routine)}, {"count", count}, {"nest", nest_fields(loops)}};
}

Block portable_block(BlockShape shape, int64_t run) {
  if (shape.fills) {
    shape.loops.push_back({run / shape.element_bytes, 0, shape.element_bytes});
    run = shape.element_bytes;
  }
  const double calls =
      positions(shape.loops) * static_cast<double>(shape.rows.value_or(CopyLoop{}).count);
  return {block_fields(Expression{"thimble::scalar::copy_bytes"}, run, shape.loops),
          calls * (4 * kCyclesPerPosition + kPortableCyclesPerByte * static_cast<double>(run))};
}

class BlockSearch {
 public:
  BlockSearch(const BlockShape& shape, InstructionSet set) : shape_(shape), set_(set) {}

  Block run(int64_t run_bytes) {
    LineShape line{
        .run_bytes = run_bytes, .alignment = common_alignment(shape_), .fills = shape_.fills};
    try_lines(line, shape_.loops);
    if (run_bytes == 1 || run_bytes == 2 || run_bytes == 4) {
      for_each_choice(shape_.loops, [&](const CopyLoop& loop, const std::vector<CopyLoop>& rest) {
        line.runs = loop;
        try_lines(line, rest);
      });
    }
    return best_;
  }

 private:
  template <typename Visit>
  void for_each_choice(const std::vector<CopyLoop>& loops, const Visit& visit) const {
    for (auto i = std::ssize(loops) - 1; i >= 0; --i) {
      std::vector<CopyLoop> rest = loops;
      rest.erase(rest.begin() + i);
      visit(loops[i], rest);
      if (shape_.ordered) return;
    }
  }

  void try_lines(LineShape line, const std::vector<CopyLoop>& loops) {
    if (loops.empty()) try_routines(line, loops, false);
    for_each_choice(loops, [&](const CopyLoop& loop, const std::vector<CopyLoop>& rest) {
      line.lines = loop;
      try_routines(line, rest,
                   shape_.rows && shape_.rows->from == loop.count * loop.from &&
                       shape_.rows->to == loop.count * loop.to);
    });
    if (shape_.rows) {
      line.lines = {1, shape_.rows->from, shape_.rows->to};
      try_routines(line, loops, true);
    }
  }

  void try_routines(const LineShape& line, const std::vector<CopyLoop>& outer, bool takes_rows) {
    const int64_t rows = shape_.rows.value_or(CopyLoop{}).count;
    const auto blocks =
        static_cast<double>(takes_rows ? ceil_div(rows, shape_.rows_per_pass) : rows);
    const auto lines = static_cast<double>(rows * line.lines.count);
    for (const std::optional<LineRoutine>& routine :
         {scalar_lines(line, set_),
          set_ == InstructionSet::Helium ? helium_lines(line) : std::nullopt}) {
      if (!routine) continue;
      const double cycles =
          blocks * kCyclesPerBlock +
          positions(outer) * (blocks * (kCyclesPerPosition + routine->cycles_per_call) +
                              lines * routine->cycles_per_line);
      if (cycles >= best_.cycles) continue;
      best_ = {
          block_fields(Routine{"lines", "scalar::Lines", routine->body}, line.lines.count, outer),
          cycles, takes_rows};
    }
  }

  const BlockShape& shape_;
  InstructionSet set_;
  Block best_{{}, std::numeric_limits<double>::infinity()};
};

}  // namespace

Block plan_block(BlockShape shape, InstructionSet set) {
  if (positions(shape.loops) == 0) return {block_fields(Expression{"nullptr"}, 0, {})};
  const int64_t run = simplify_loops(shape);
  if (set == InstructionSet::Portable) return portable_block(shape, run);
  return BlockSearch(shape, set).run(run);
}

Fields nest_fields(const std::vector<std::vector<int64_t>>& loops) {
  std::vector<int32_t> numbers;
  for (const std::vector<int64_t>& loop : std::views::reverse(loops)) {
    for (const int64_t number : loop) numbers.push_back(static_cast<int32_t>(number));
  }
  return {{"depth", loops.size()},
          {"loops", loops.empty() ? Value(Expression{"nullptr"}) : Value(table(numbers))}};
}

Fields broadcast_fields(const Shape& shape, const std::vector<std::vector<int64_t>>& strides) {
  std::vector<std::vector<int64_t>> loops{std::vector<int64_t>(strides.size() + 1)};
  loops[0][0] = element_count(shape) == 0 ? 0 : 1;
  for (size_t axis = 0; axis < shape.size() && loops[0][0] != 0; ++axis) {
    if (shape[axis] == 1) continue;
    std::vector<int64_t> loop{shape[axis]};
    bool continues = true;
    for (const std::vector<int64_t>& operand : strides) {
      continues &= loops.back()[loop.size()] == shape[axis] * operand[axis];
      loop.push_back(operand[axis]);
    }
    if (continues || loops.back()[0] == 1) {
      loop[0] *= loops.back()[0];
      loops.pop_back();
    }
    loops.push_back(loop);
  }
  const std::vector<int64_t> inner = loops.back();
  loops.pop_back();
  Fields inner_strides;
  for (const int64_t stride : inner | std::views::drop(1)) inner_strides.push_back({"", stride});
  return {{"outer", nest_fields(loops)}, {"count", inner[0]}, {"strides", inner_strides}};
}

}  // namespace thimble::movement
