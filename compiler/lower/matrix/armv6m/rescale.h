#pragma once

// From 32-bit sums to codes, without a long multiply.

#include <array>
#include <optional>
#include <span>

#include "compiler/lower/matrix/thumb/filters.h"
#include "compiler/machine/code.h"

namespace thimble::armv6m {

using namespace machine;

// Where a kernel has the sums that it finishes.
enum class Sums : uint8_t { InR0, High, HighNegated };

// Registers: r0 the sum, r1 and r2 spare, r3 and r4 the mantissa's halves, r5 the shifts, r6 the
// zero point, r7 the output. For 16 bits r3 is the whole mantissa, and r4 the clamp's width. Sums
// of 22 bits that are in high registers meet the mantissa in three digits: r2, r4 and r3.
class Rescale {
 public:
  // Fails if a sum may come within 2^17 of overflowing.
  static std::optional<Rescale> plan(const thumb::Filters& filters, Sums sums);

  // What the channel's sum starts from.
  int32_t bias(const thumb::Filter& filter) const;
  // A channel's constants in a kernel's stream.
  void pack(PackedStream& stream, const thumb::Filter& filter) const;
  int64_t packed_bytes() const { return shared_ ? 0 : 8; }

  // Sets r2 to r6, and moves `stream`, which is none of them, past the constants.
  void load(Code& code, Reg stream) const;
  // Leaves the sum's output code in r0. `table` holds the address of the layer's, if it has one.
  void finish(Code& code, Reg sum, const Mem& table) const;
  // Finishes sums, and stores them `step` bytes apart from r7 on.
  void finish_all(Code& code, std::span<const Reg> sums, int64_t step, const Mem& table = {}) const;

  // The end of a 16-bit rescale, after the shift that left the rounding bit in the carry. The first
  // sets r4 and r6 for the second.
  static void load_clamp(Code& code, CodeRange clamp);
  static void round_and_clamp(Code& code);

 private:
  Rescale() = default;
  Multiplier factor_of(const thumb::Filter& filter) const;
  int32_t shifts_of(const Multiplier& factor) const;
  std::array<int32_t, 3> digits_of(const Multiplier& factor) const;
  // Each leaves the code, less r6, to a shift by r5; or jumps to `lowest`.
  void multiply_halves(Code& code, Reg sum, Label lowest) const;
  void multiply_digits(Code& code, Reg sum, Label lowest) const;

  bool negated_ = false;
  bool in_digits_ = false;
  bool looks_up_ = false;
  bool wide_ = false;  // of 16 bits
  int32_t zero_point_ = 0;
  CodeRange clamp_;
  bool keeps_negatives_ = false;
  bool shifts_left_ = false;  // some channel has no right shift
  std::optional<Multiplier> shared_;
};

}  // namespace thimble::armv6m
