#pragma once

// An Assembly for Armv6-M, whose immediates are small and whose branches are short.

#include <map>
#include <string>
#include <string_view>

#include "compiler/lower/assembly.h"

namespace thimble::armv6m {

class Writer {
 public:
  template <typename... Args>
  void operator()(fmt::format_string<Args...> format, Args&&... args) {
    append(fmt::format(format, std::forward<Args>(args)...));
  }
  int new_label() { return body_.new_label(); }
  void place(int label) { body_.place(label); }
  int here();

  // Words of the stack frame; returns their offset.
  int64_t reserve(int64_t words = 1);
  void load(std::string_view low, int64_t slot) { (*this)("ldr {}, [sp, #{}]", low, slot); }
  void store(std::string_view low, int64_t slot) { (*this)("str {}, [sp, #{}]", low, slot); }

  // Large constants wait in the frame: a literal pool would be out of reach.
  void set(std::string_view low, int64_t value);
  void add(std::string_view low, int64_t value, std::string_view spare);

  // Back to a label at any distance, unless the flags say equal.
  void repeat_unless_equal(int label);
  // Likewise, until the count in a slot runs out.
  void repeat_counting(int label, int64_t slot, std::string_view spare);

  // Of the instructions so far on an M0+, each taken once and no branch taken.
  int64_t cycles() const { return cycles_; }
  int64_t bytes() const { return bytes_; }

  // The whole routine, which saves what the AAPCS asks.
  std::string finish(std::string_view register_map);

  static constexpr int64_t kCallCycles = 44;

 private:
  void append(const std::string& line);

  Assembly body_;
  int64_t frame_bytes_ = 0;
  std::map<int32_t, int64_t> constants_;
  std::map<int, int64_t> label_bytes_;
  int64_t cycles_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace thimble::armv6m
