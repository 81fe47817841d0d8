#pragma once

#include <fmt/core.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/lower/assembly.h"
#include "compiler/lower/immediates.h"
#include "compiler/lower/matrix/helium/schedule.h"

namespace thimble::helium {

// A routine in the making. Instructions are given in any correct order; those between two fences
// are scheduled together, and their cycles are counted.
class Code {
 public:
  using Body = std::function<void()>;

  template <typename... Args>
  void operator()(fmt::format_string<Args...> format, Args&&... args) {
    block_.emplace_back(fmt::format(format, std::forward<Args>(args)...));
  }
  void set(std::string_view to, int64_t value) { set_constant(*this, to, value); }
  void add(std::string_view to, std::string_view from, int64_t value) {
    add_constant(*this, to, from, value);
  }

  // Nothing moves across these. A fixed instruction is not scheduled, and so may use the flags.
  void fence() { flush(false); }
  void comment(std::string_view text);
  void fixed(std::string_view text, double cycles = 1);
  int new_label() { return assembly_.new_label(); }
  void place(int label);

  // Saves what a callee must, and makes a frame. Arguments on the stack then start at the result.
  int64_t enter(int64_t frame_bytes);
  void leave();

  // A low-overhead loop, which holds no other.
  void repeat(int64_t count, const Body& body);
  // Likewise with a count of 1 or more in a register, and the count to assume for the estimate.
  void repeat(std::string_view count, double expected, const Body& body);
  // An outer loop, whose counter is a register or a word of the frame, such as "[sp, #4]". The
  // latter uses r12 on the way.
  void count_down(std::string_view counter, int64_t count, const Body& body);

  // Of one pass through all that has been written.
  double cycles();
  std::string text();

 private:
  void flush(bool is_loop);

  Assembly assembly_;
  std::vector<Instruction> block_;
  Clock clock_;
  double cycles_ = 0;
  int64_t frame_bytes_ = 0;
};

// The offsets that an instruction can encode.
constexpr int64_t kByteReach = 127;
constexpr int64_t kHalfwordReach = 254;
constexpr int64_t kWordReach = 508;
constexpr int64_t kPairReach = 1020;

// A pointer whose position is known as the code is written. Each access moves it, by write-back,
// which is free, or else by an addition.
class Cursor {
 public:
  Cursor(Code& code, std::string name, int64_t position = 0)
      : code_(&code), name_(std::move(name)), position_(position) {}

  // The operand for an access.
  std::string at(int64_t position, int64_t reach);
  void move_to(int64_t position);
  // Counts positions from `origin` on: the next pass of a loop finds the pointer there.
  void rebase(int64_t origin) { position_ -= origin; }
  int64_t position() const { return position_; }
  const std::string& name() const { return name_; }

 private:
  Code* code_;
  std::string name_;
  int64_t position_;
};

// The largest size, and what each of these runs leaves over.
std::vector<int64_t> tile_sizes(int64_t largest, const std::vector<int64_t>& runs);

// A loop over a number of pixels that is known at run time, in tiles of falling sizes.
class TileLoop {
 public:
  // The count is in the word of the frame at `slot`, and is used up. It must be a sum of `sizes`,
  // taken greedily. Uses r0 between tiles.
  TileLoop(Code& code, int64_t slot, const std::vector<int64_t>& sizes,
           const std::function<void(int64_t size)>& tile);
  TileLoop() = default;

  double cycles(int64_t pixels) const;

 private:
  std::vector<std::pair<int64_t, double>> costs_;
};

}  // namespace thimble::helium
