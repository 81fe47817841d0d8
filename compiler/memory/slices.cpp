#include "compiler/memory/slices.h"

#include <algorithm>
#include <utility>

namespace thimble {
namespace {

// On the slowest core.
constexpr int64_t kCyclesPerCopiedWord = 8;

void slice_copy(Step step, int64_t cycles, Plan& plan) {
  const int64_t most = std::max<int64_t>(1, cycles / kCyclesPerCopiedWord) * kTensorAlignment;
  for (int64_t left = step.bytes; left > 0; left -= most) {
    step.bytes = std::min(left, most);
    plan.steps.push_back(step);
    plan.longest_step_cycles = std::max(
        plan.longest_step_cycles, ceil_div(step.bytes, kTensorAlignment) * kCyclesPerCopiedWord);
    step.inputs[0].offset += most;
    step.outputs[0].offset += most;
  }
}

// The step's pointers, moved on to some of its rows.
Step part_of(const Step& step, const Access& access, RowRange rows) {
  Step part = step;
  part.rows = rows;
  const auto advance = [&](const RowOperand& operand, Address& address) {
    address.offset +=
        (operand.rows_for(rows).begin - operand.rows_for(step.rows).begin) * operand.row_bytes;
  };
  for (size_t i = 0; i < part.inputs.size(); ++i) advance(access.inputs[i], part.inputs[i]);
  for (size_t i = 0; i < part.outputs.size(); ++i) advance(access.outputs[i], part.outputs[i]);
  return part;
}

double cycles_per_row(const Access& access) {
  return std::max(1.0, access.cycles / static_cast<double>(access.rows * access.images));
}

// An output that overlaps its input is safe only from one whole pass to the next.
int64_t fewest_rows(const Access& access) { return std::max<int64_t>(1, access.rows_per_pass); }

void slice_call(const Step& step, const Access& access, int64_t cycles, Plan& plan) {
  const double per_row = cycles_per_row(access);
  const auto fitting =
      static_cast<int64_t>((static_cast<double>(cycles) - access.cycles_per_call) / per_row);
  const int64_t pass = fewest_rows(access);
  const int64_t height = std::max(pass, fitting / pass * pass);
  for (int64_t row = step.rows.begin; row < step.rows.end; row += height) {
    const RowRange rows{row, std::min(row + height, step.rows.end)};
    plan.steps.push_back(part_of(step, access, rows));
    if (row > step.rows.begin) plan.extra_cycles += access.cycles_per_call;
    const double cost = per_row * static_cast<double>(rows.size()) +
                        (rows.size() < access.rows ? access.cycles_per_call : 0);
    plan.longest_step_cycles = std::max(plan.longest_step_cycles, static_cast<int64_t>(cost));
  }
}

}  // namespace

double shortest_slice(const Access& access) {
  const int64_t rows = std::min(fewest_rows(access), access.rows);
  return cycles_per_row(access) * static_cast<double>(rows) +
         (rows < access.rows ? access.cycles_per_call : 0);
}

void slice_steps(const MemoryProblem& problem, int64_t cycles, Plan& plan) {
  for (const Step& step : std::exchange(plan.steps, {})) {
    if (step.node) {
      slice_call(step, std::get<Access>(problem.nodes[*step.node]), cycles, plan);
    } else if (step.is_feed() || step.is_jump()) {
      plan.steps.push_back(step);
    } else {
      slice_copy(step, cycles, plan);
    }
  }
}

}  // namespace thimble
