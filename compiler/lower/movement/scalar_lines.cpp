// r0 from, r1 to, r2 lines left, r3 groups left in a line, r4-r7 data,
// ip and lr the hops of r0 and r1 where these are no immediates.

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/lower/movement/constants.h"
#include "compiler/lower/movement/lines.h"

namespace thimble::movement {
namespace {

constexpr int64_t kDataRegisters = 4;
constexpr int64_t kGroupUnits = 8;
constexpr int64_t kGroupWords = 16;  // with load and store multiple

class ScalarLineWriter {
 public:
  ScalarLineWriter(const LineShape& shape, bool thumb2) : shape_(shape), thumb2_(thumb2) {
    CopyLoop units = shape.runs;
    width_ = shape.run_bytes;
    if (units.count == 1) {
      // Armv6-M faults on an unaligned access.
      width_ = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min<int64_t>(width_, 4)));
      if (!thumb2) width_ = std::min(width_, shape.alignment);
      units = {shape.run_bytes / width_, shape.fills ? 0 : width_, width_};
      tail_ = shape.run_bytes % width_;
    }
    count_ = units.count;
    multiple_ = width_ == 4 && shape.alignment == 4 && units.to == 4 &&
                (shape.fills || units.from == 4) && count_ >= kDataRegisters;
    from_ = {"r0", "ip", units.from, hop(units.from)};
    to_ = {"r1", "lr", units.to, hop(units.to)};
  }

  LineRoutine write() {
    const int64_t registers = std::min(count_, kDataRegisters);
    const std::string saved = registers == 1 ? "r4" : fmt::format("r4-r{}", 3 + registers);
    a_("push {{{}, lr}}", saved);
    for (const Pointer* pointer : {&from_, &to_}) {
      if (is_add_immediate(pointer->hop, thumb2_) || count_ == 1) continue;
      load_constant(a_, "r3", pointer->hop, thumb2_);
      a_("mov {}, r3", pointer->hop_register);
    }
    for (int64_t i = 0; shape_.fills && i < registers; ++i) a_("ldr r{}, [r0]", 4 + i);

    const int line = a_.here();
    const int64_t group = multiple_ ? kGroupWords : kGroupUnits;
    const int64_t groups = count_ >= 2 * group ? count_ / group : 0;
    if (groups > 0) {
      load_constant(a_, "r3", groups, thumb2_);
      const int loop = a_.here();
      move_units(group);
      for (Pointer* pointer : {&from_, &to_}) {
        catch_up(*pointer);
        pointer->moved *= groups;
      }
      count_down("r3", loop);
      cycles_ *= static_cast<double>(groups);
    }
    move_units(count_ - groups * group);
    move_tail();
    add_constant(a_, "r0", shape_.lines.from - from_.moved, "r3", thumb2_);
    add_constant(a_, "r1", shape_.lines.to - to_.moved, "r3", thumb2_);
    count_down("r2", line);
    a_("pop {{{}, pc}}", saved);
    return {a_.text(), 8 + 2 * static_cast<double>(registers), cycles_ + 2};
  }

 private:
  struct Pointer {
    std::string_view name, hop_register;
    int64_t stride = 0;
    int64_t hop = 0;     // it moves by this once immediate offsets give out
    int64_t offset = 0;  // of the next unit
    int64_t moved = 0;   // since the line began
  };

  int64_t hop(int64_t stride) const {
    const int64_t lowest = thumb2_ ? -255 : 0;
    const int64_t highest = thumb2_ ? 4095 : 31 * width_;
    int64_t units = kGroupUnits;
    while ((units - 1) * stride < lowest || (units - 1) * stride > highest) units /= 2;
    return units * stride;
  }

  void catch_up(Pointer& pointer) {
    if (pointer.offset == 0) return;
    if (is_add_immediate(pointer.offset, thumb2_)) {
      add_constant(a_, pointer.name, pointer.offset, {}, thumb2_);
    } else {
      a_("add {}, {}", pointer.name, pointer.hop_register);
    }
    pointer.moved += std::exchange(pointer.offset, 0);
    cycles_ += 1;
  }

  void access(std::string_view verb, int64_t width, int64_t data, Pointer& pointer, int64_t step) {
    if (pointer.offset == pointer.hop) catch_up(pointer);
    const std::string_view suffix = width == 1 ? "b" : width == 2 ? "h" : "";
    a_("{}{} r{}, [{}, #{}]", verb, suffix, 4 + data, pointer.name, pointer.offset);
    pointer.offset += step;
    cycles_ += (thumb2_ ? 1.2 : 2) + (width > shape_.alignment ? 1 : 0);
  }

  void move_units(int64_t count) {
    for (; multiple_ && count >= kDataRegisters; count -= kDataRegisters) {
      if (!shape_.fills) a_("ldm r0!, {{r4-r7}}");
      a_("stm r1!, {{r4-r7}}");
      from_.moved += kDataRegisters * from_.stride;
      to_.moved += kDataRegisters * to_.stride;
      cycles_ += shape_.fills ? 5 : 10;
    }
    // Adjacent loads share a cycle.
    for (; count > 0; count -= kDataRegisters) {
      const int64_t batch = std::min(count, kDataRegisters);
      for (int64_t i = 0; i < batch && !shape_.fills; ++i)
        access("ldr", width_, i, from_, from_.stride);
      for (int64_t i = 0; i < batch; ++i) access("str", width_, i, to_, to_.stride);
    }
  }

  void move_tail() {
    for (const int64_t width : {2, 1}) {
      if ((tail_ & width) == 0) continue;
      if (!shape_.fills) access("ldr", width, 0, from_, width);
      access("str", width, 0, to_, width);
    }
  }

  void count_down(std::string_view counter, int label) {
    a_("subs {}, #1", counter);
    a_("bne {}b", label);
    cycles_ += 4;
  }

  const LineShape& shape_;
  bool thumb2_;
  int64_t width_ = 1;  // of a unit: one load or store
  int64_t count_ = 1;  // of units in a line
  int64_t tail_ = 0;   // bytes after them
  bool multiple_ = false;
  Pointer from_;
  Pointer to_;
  Assembly a_;
  double cycles_ = 0;
};

}  // namespace

std::optional<LineRoutine> scalar_lines(const LineShape& shape, InstructionSet set) {
  const bool thumb2 = set >= InstructionSet::Dsp;
  if (!thumb2 && shape.runs.count > 1 && shape.run_bytes > shape.alignment) return std::nullopt;
  return ScalarLineWriter(shape, thumb2).write();
}

}  // namespace thimble::movement
