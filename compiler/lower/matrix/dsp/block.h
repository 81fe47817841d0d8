#pragma once

// Straight-line Thumb-2 code over virtual registers. A generator writes each load just before its
// first use, and leaves the order and the choice of registers to Block.

#include <string>
#include <vector>

#include "compiler/lower/assembly.h"
#include "compiler/lower/immediates.h"
#include "compiler/lower/matrix/dsp/schedule.h"

namespace thimble::dsp {

class Block {
 public:
  Block(std::vector<Register> free, Pipeline pipeline)
      : free_(std::move(free)), pipeline_(pipeline) {}

  // A value that lives from its first mention to its last.
  Register fresh();
  // A value that is in this register on entry, which is free after the last mention.
  Register adopt(const Register& physical);

  template <typename... Args>
  void operator()(fmt::format_string<Args...> format, Args&&... args) {
    append(fmt::format(format, std::forward<Args>(args)...));
  }
  // With `moves`, it leaves `base` at that address.
  Register load(std::string_view mnemonic, const Register& base, int64_t offset,
                bool moves = false);
  Register constant(int32_t value);

  // Whether the registers suffice.
  bool fits() const;
  // Returns the cycles that the code takes on an M4.
  int64_t emit(Assembly& code) const;
  int64_t size() const { return std::ssize(lines_); }

 private:
  void append(std::string text) { lines_.emplace_back(std::move(text)); }
  // The lines, with Line::takes_register and Line::live.
  std::vector<Line> with_lifetimes() const;
  std::vector<size_t> last_uses(const std::vector<Line>& lines) const;
  int capacity() const;

  std::vector<Register> free_;
  Pipeline pipeline_;
  std::vector<Register> adopted_;  // for each value; empty for a fresh one
  std::vector<Line> lines_;
};

// The largest immediate offset of a load or store.
inline constexpr int64_t kMaxOffset = 4095;

// Addresses a buffer at rising offsets, stepping a copy of its pointer when they get out of reach.
class Cursor {
 public:
  Cursor(Block& block, Register base) : block_(block), base_(std::move(base)) {}

  // "[r1, #8]"
  std::string at(int64_t offset);
  Register load(std::string_view mnemonic, int64_t offset);

 private:
  Block& block_;
  Register base_;
  int64_t origin_ = 0;
};

}  // namespace thimble::dsp
