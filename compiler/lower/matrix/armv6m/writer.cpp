#include "compiler/lower/matrix/armv6m/writer.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/error.h"
#include "compiler/ir/shape.h"

namespace thimble::armv6m {

void Writer::append(const std::string& line) {
  body_("{}", line);
  bytes_ += line.starts_with("bl ") ? 4 : 2;
  if (line.starts_with("ldm") || line.starts_with("stm")) {
    cycles_ += 1 + std::ranges::count(line, ',');
  } else {
    cycles_ += line.starts_with("ldr") || line.starts_with("str") ? 2 : 1;
  }
}

int Writer::here() {
  const int label = body_.here();
  label_bytes_[label] = bytes_;
  return label;
}

int64_t Writer::reserve(int64_t words) {
  return std::exchange(frame_bytes_, frame_bytes_ + 4 * words);
}

void Writer::set(std::string_view low, int64_t value) {
  if (value >= 0 && value <= UINT8_MAX) return (*this)("movs {}, #{}", low, value);
  const auto [entry, is_new] = constants_.try_emplace(static_cast<int32_t>(value));
  if (is_new) entry->second = reserve();
  load(low, entry->second);
}

void Writer::add(std::string_view low, int64_t value, std::string_view spare) {
  if (std::abs(value) > 2 * int64_t{UINT8_MAX}) {
    set(spare, value);
    return (*this)("adds {0}, {0}, {1}", low, spare);
  }
  for (int64_t left = std::abs(value); left > 0; left -= UINT8_MAX) {
    (*this)("{} {}, #{}", value < 0 ? "subs" : "adds", low, std::min<int64_t>(left, UINT8_MAX));
  }
}

void Writer::repeat_unless_equal(int label) {
  constexpr int64_t kConditionalReach = 252;
  constexpr int64_t kBranchReach = 2040;
  const int64_t distance = bytes_ - label_bytes_.at(label);
  ++cycles_;
  if (distance <= kConditionalReach) return (*this)("bne {}b", label);
  const int done = new_label();
  (*this)("beq {}f", done);
  // No loop that needs `bl` keeps a value in lr.
  (*this)("{} {}b", distance <= kBranchReach ? "b" : "bl", label);
  place(done);
}

void Writer::repeat_counting(int label, int64_t slot, std::string_view spare) {
  load(spare, slot);
  (*this)("subs {}, #1", spare);
  store(spare, slot);
  repeat_unless_equal(label);
}

std::string Writer::finish(std::string_view register_map) {
  const bool high = body_.text().find("r8") != std::string::npos;
  // Five or nine registers are saved, so this keeps the stack aligned to 8 bytes.
  const int64_t frame = round_up(frame_bytes_ + 4, 8) - 4;
  THIMBLE_ASSERT(frame <= 508);
  Assembly entry;
  Assembly exit;
  entry.comment(register_map);
  entry("push {{r4-r7, lr}}");
  exit("add sp, #{}", frame);
  if (high) {
    exit("pop {{r4-r7}}");
    for (int i = 4; i < 8; ++i) {
      entry("mov r{}, r{}", i, i + 4);
      exit("mov r{}, r{}", i + 4, i);
    }
    entry("push {{r4-r7}}");
  }
  entry("sub sp, #{}", frame);
  for (const auto& [value, slot] : constants_) {
    entry("ldr r4, ={}", value);
    entry("str r4, [sp, #{}]", slot);
  }
  if (!constants_.empty()) {
    const int start = new_label();
    entry("b {}f", start);
    entry(".ltorg");
    entry.place(start);
  }
  exit("pop {{r4-r7, pc}}");
  return entry.text() + body_.text() + exit.text();
}

}  // namespace thimble::armv6m
