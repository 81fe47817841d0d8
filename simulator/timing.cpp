#include "simulator/timing.h"

#include <algorithm>
#include <bit>

#include "compiler/ir/error.h"

namespace thimble {

enum class ExecutionUnit : uint8_t { None, Memory, VectorStore, VectorInteger, VectorMultiply };

struct InstructionTiming {
  int issue = 1;    // cycles until the next instruction can start
  int latency = 1;  // until its result can be used
  ExecutionUnit unit = ExecutionUnit::None;
  int hold = 0;  // cycles for which it occupies the unit
};

// The instruction before is null at the start.
using TimingRule = InstructionTiming (*)(const Instruction& now, const Instruction* before);
using PairingRule = bool (*)(const Instruction& first, const Instruction& second);

struct CoreTiming {
  std::string_view target;
  TimingRule time;
  int branch_penalty;  // cycles that a taken branch adds
  int peak_macs;
  PairingRule pairs = nullptr;  // if it can issue two instructions in a cycle
};

namespace {

InstructionTiming blocking(int cycles) { return {cycles, cycles}; }

InstructionTiming time_m0(const Instruction& now, const Instruction* /*before*/) {
  switch (now.work) {
    case Work::Load:
    case Work::Store:
    case Work::Call:
      return blocking(2);
    case Work::LoadMany:
    case Work::StoreMany:
      return blocking(1 + now.count);
    case Work::Divide:
      return blocking(17);
    default:
      return {};
  }
}

InstructionTiming time_m4(const Instruction& now, const Instruction* before) {
  switch (now.work) {
    case Work::Load: {
      const bool overlaps =
          before != nullptr && before->work == Work::Load && (before->writes & now.reads) == 0;
      return blocking(overlaps ? 1 : 2);
    }
    case Work::Store:
      return blocking(std::popcount(now.address_from) > 1 ? 2 : 1);
    case Work::LoadMany:
    case Work::StoreMany:
      return blocking(1 + now.count);
    case Work::Divide:
      return blocking(7);
    case Work::FloatMultiplyAdd:
      return blocking(3);
    case Work::FloatDivide:
      return blocking(14);
    default:
      return {};
  }
}

// An M4 with a slower multiplier.
InstructionTiming time_m3(const Instruction& now, const Instruction* before) {
  if (now.work != Work::Multiply) return time_m4(now, before);
  return blocking(std::popcount(now.writes) > 1 ? 4 : now.reads_late != 0 ? 2 : 1);
}

// The M33 and later cores go on while a result is on its way.
InstructionTiming time_overlapped(const Instruction& now, int words_per_cycle) {
  switch (now.work) {
    case Work::Load:
    case Work::Store:
      return {1, 2, ExecutionUnit::Memory, 1};
    case Work::LoadMany:
    case Work::StoreMany: {
      const int cycles = (now.count + words_per_cycle - 1) / words_per_cycle;
      return {cycles, cycles + 1, ExecutionUnit::Memory, cycles};
    }
    case Work::Multiply:
    case Work::Packed:
    case Work::Float:
    case Work::FloatMultiplyAdd:
      return {1, 2};
    case Work::Divide:
      return blocking(7);
    case Work::FloatDivide:
      return blocking(16);
    default:
      return {};
  }
}

InstructionTiming time_m33(const Instruction& now, const Instruction* /*before*/) {
  return time_overlapped(now, 1);
}

InstructionTiming time_m7(const Instruction& now, const Instruction* /*before*/) {
  InstructionTiming timing = time_overlapped(now, 2);
  timing.hold = 0;  // it has two load pipes
  return timing;
}

// A vector instruction takes two beats of one unit, and the next overlaps it only on another unit.
InstructionTiming time_m55(const Instruction& now, const Instruction* /*before*/) {
  switch (now.work) {
    case Work::VectorLoad:
    case Work::VectorStore:
      return {1, 1, ExecutionUnit::Memory, 2};
    case Work::Gather: {
      const int cycles = std::max(2, now.count / 2);
      return {1, cycles, ExecutionUnit::Memory, cycles};
    }
    case Work::VectorInteger:
      return {1, 1, ExecutionUnit::VectorInteger, 2};
    case Work::VectorShift:
      return {1, 2, ExecutionUnit::VectorInteger, 2};
    case Work::VectorNarrow:
      return {1, 3, ExecutionUnit::VectorInteger, 2};
    case Work::VectorMultiply:
      return {1, 2, ExecutionUnit::VectorMultiply, 2};
    case Work::VectorToScalar:
      return {1, 3, ExecutionUnit::VectorMultiply, 2};
    case Work::LaneMove:
      return {1, 1, ExecutionUnit::VectorMultiply, 1};
    case Work::LoopStart:
      return {3, 1};  // with the first pass through the loop's end
    case Work::LoopEnd:
      return {0, 0};
    default:
      return time_overlapped(now, 2);
  }
}

InstructionTiming time_m85(const Instruction& now, const Instruction* before) {
  InstructionTiming timing = time_m55(now, before);
  if (now.work == Work::VectorStore) timing.unit = ExecutionUnit::VectorStore;
  if (now.work == Work::VectorToScalar) timing.latency = 4;
  if (now.work == Work::Gather) timing.issue = timing.hold;
  return timing;
}

// Two ALUs and two load pipes, but one each for stores, multiplies and packed arithmetic.
bool pairs_on_m7(const Instruction& first, const Instruction& second) {
  using enum Work;
  const auto is_simple = [](Work work) {
    return work == Alu || work == Packed || work == Multiply || work == Load || work == Store;
  };
  const auto is_scarce = [](Work work) { return work == Multiply || work == Store; };
  return is_simple(first.work) && (is_simple(second.work) || second.work == Branch) &&
         second.work != Packed && !(is_scarce(first.work) && is_scarce(second.work));
}

const CoreTiming& timing_of(std::string_view target) {
  // Without SIMD the best is two products from one multiply, and an add.
  static constexpr std::array<CoreTiming, 10> kTimings{{
      {"cortex-m0", time_m0, 2, 1},
      {"cortex-m0plus", time_m0, 1, 1},
      {"cortex-m23", time_m0, 1, 1},
      {"cortex-m3", time_m3, 2, 1},
      {"cortex-m4", time_m4, 2, 2},
      {"cortex-m33", time_m33, 1, 2},
      {"cortex-m35p", time_m33, 1, 2},
      {"cortex-m7", time_m7, 0, 2, pairs_on_m7},
      {"cortex-m55", time_m55, 2, 8},
      {"cortex-m85", time_m85, 0, 8, pairs_on_m7},
  }};
  const auto found = std::ranges::find(kTimings, target, &CoreTiming::target);
  THIMBLE_ASSERT(found != kTimings.end());
  return *found;
}

}  // namespace

int peak_macs_per_cycle(std::string_view target) { return timing_of(target).peak_macs; }

Pipeline::Pipeline(std::string_view target) : core_(timing_of(target)) {}

void Pipeline::issue(const Instruction& instruction) {
  const InstructionTiming timing = core_.time(instruction, last_ ? &*last_ : nullptr);
  const bool jumped = last_ && last_->address + last_->size != instruction.address;
  if (jumped && last_->work != Work::LoopEnd) next_issue_ += core_.branch_penalty;
  const bool may_pair =
      slot_free_ && !jumped && core_.pairs != nullptr && core_.pairs(*last_, instruction);
  last_ = instruction;
  if (timing.issue == 0) return;

  int64_t& unit_free = unit_free_[static_cast<size_t>(timing.unit)];
  int64_t start = std::max(next_issue_ - (may_pair ? 1 : 0), unit_free);
  for (RegisterSet rest = instruction.reads | instruction.reads_late; rest != 0; rest &= rest - 1) {
    const int number = std::countr_zero(rest);
    const bool is_late = (instruction.reads >> number & 1) == 0;
    start = std::max(start, register_ready_[number] - (is_late ? 1 : 0));
  }
  slot_free_ = start >= next_issue_;
  next_issue_ = start + timing.issue;
  if (timing.hold > 0) unit_free = start + timing.hold;
  for (RegisterSet rest = instruction.writes; rest != 0; rest &= rest - 1) {
    register_ready_[std::countr_zero(rest)] = start + timing.latency;
  }
}

}  // namespace thimble
