#pragma once

// From 32-bit sums to outputs, with a pixel in each lane. A vector is then one channel of four
// pixels, a quad, so the channel's constants are scalars that stay in registers for a whole tile.
// Narrowing up to four channels into one vector leaves each pixel a word, which is scattered.

#include <functional>
#include <optional>
#include <vector>

#include "compiler/lower/matrix/helium/sweep.h"
#include "compiler/lower/matrix/thumb/filters.h"
#include "compiler/machine/code.h"

namespace thimble::helium {

using namespace machine;

// Equal groups of up to four channels, in sets that no group straddles. The last of a set steps
// back, if need be.
struct ChannelGroups {
  ChannelGroups(int64_t channels, int64_t set_size);

  int64_t size;
  std::vector<int64_t> firsts;
};

// In scratch a quad is the offsets of its pixels in the output, then the sums of each channel.
// Lanes are stored in rising order, so a lane that has no pixel takes the offset of a later one.
class QuadFinish {
 public:
  // Nothing for factors of a half or more, or for sums that may not fit 32 bits.
  static std::optional<QuadFinish> plan(const PlacedConvolution& conv,
                                        const thumb::Filters& filters, const ChannelGroups& groups,
                                        bool may_seed = false);

  int64_t quad_bytes() const { return sums_position(channels_); }
  static int64_t sums_position(int64_t channel) { return 16 * (1 + channel); }
  // About, for choosing a tile.
  int64_t quad_cycles() const;

  // If so, each sum must start from its seed, and else from 0.
  bool is_seeded() const { return seeded_; }
  int32_t seed(int64_t group, int64_t member) const {
    return constants_[group * channels_ + member].offset;
  }
  // The sums of such a channel must stay as they start.
  bool is_constant(int64_t channel) const { return is_constant_[channel]; }
  bool has_table() const { return has_table_; }
  // Appends the constants that write() loads for a group. They are aligned to words.
  void pack(PackedStream& stream, int64_t group) const;

  // r7 is at the constants and moves past them, r9 is the first quad, and r11 the group's first
  // channel in the output. `loop` repeats a body for each quad, and may count on lr. `table` is
  // the word that holds the address of the layer's table, if it has one.
  void write(Code& code, const Mem& table,
             const std::function<void(const Code::Body&)>& loop) const;

 private:
  // Int8 takes the first method that is exact for the layer.
  enum class Method : uint8_t {
    Line,         // see Lines
    ShiftHalves,  // see Halves
    ShiftWords,   // the reference's steps
    Int16,        // (sum + offset) * multiplier >> 31, rounded there or by `shift_`
  };
  struct Channel {
    int32_t offset = 0;
    int32_t multiplier = 0;
    int32_t shift = 0;  // to the right; for a line, the group's scale; for halves, the factor
  };

  QuadFinish() = default;
  bool fit_lines(const thumb::Filters& filters, const ChannelGroups& groups);
  bool fit_halves(const thumb::Filters& filters, const ChannelGroups& groups);
  bool plan_words(const thumb::Filters& filters, const ChannelGroups& groups);
  bool plan_int16(const thumb::Filters& filters, const ChannelGroups& groups);

  int64_t last_loaded() const {
    return method_ != Method::Int16 && channels_ == 3 ? 1 : channels_ - 1;
  }
  void load_constants(Code& code) const;
  void write_quad(Code& code) const;
  void narrow_to_bytes(Code& code, Vec result, Vec spare) const;
  void scatter(Code& code, Vec words, int64_t bytes, Reg base, Vec offsets) const;

  Method method_ = Method::Line;
  bool seeded_ = false;
  bool has_table_ = false;
  int64_t channels_ = 0;   // of a group
  int64_t alignment_ = 0;  // of every store, up to 4
  int32_t zero_point_ = 0;
  CodeRange clamp_;
  int shift_ = 0;  // with the narrowing of words
  int half_shift_ = 0;
  std::vector<bool> is_constant_;
  std::vector<Channel> constants_;  // group by group
};

}  // namespace thimble::helium
