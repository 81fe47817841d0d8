#include "compiler/lower/matrix/helium/finish.h"

#include <algorithm>
#include <map>

namespace thimble::helium {
namespace {

constexpr int64_t kGroup = 8;  // channels that one store writes

std::vector<int32_t> folded_biases(const Convolution& conv) {
  std::vector<int32_t> bias;
  for (int64_t channel = 0; channel < conv.output_channels; ++channel)
    bias.push_back(conv.folded_bias(channel));
  return bias;
}

}  // namespace

ChannelBlocks ChannelBlocks::split(int64_t channels, int64_t largest) {
  ChannelBlocks best{channels, std::min(channels, largest)};
  const auto cost = [](const ChannelBlocks& blocks) {
    return blocks.count() * (blocks.size + (blocks.size % kGroup == 0 ? 1 : 3));
  };
  for (int64_t size = largest; channels > largest && size > largest / 4; size -= 4) {
    if (cost({channels, size}) < cost(best)) best.size = size;
  }
  return best;
}

Finish::Finish(const Convolution& conv)
    : Finish(conv.dtype, folded_biases(conv), conv.multipliers, conv.output_zero_point,
             conv.clamp) {}

Finish::Finish(DType dtype, std::vector<int32_t> bias, std::vector<Multiplier> multipliers,
               int32_t zero_point, CodeRange clamp)
    : wide_(dtype == DType::Int16),
      bias_(std::move(bias)),
      rounds_negatives_(!wide_ && clamp.lowest < zero_point),
      full_range_(clamp.lowest == lowest_value(dtype) && clamp.highest == highest_value(dtype)) {
  for (const Multiplier& multiplier : multipliers) {
    const int exponent = multiplier.mantissa == 0 ? -1 : multiplier.exponent;
    Rescale rescale{std::max(exponent, 0), multiplier.mantissa, 0, std::max(-exponent, 0)};
    if (wide_) {
      // A truncating multiply and a rounding shift round once, if that shift is at least 1.
      rescale.mantissa = multiplier.short_mantissa() * 65536;
      if (exponent >= 0) rescale = {exponent + 1, rescale.mantissa, 0, 1};
    } else if (rounds_negatives_ && exponent >= 0) {
      // The nudge that breaks ties needs a bit below the result.
      rescale.guard_shift = rescale.right_shift = 1;
    }
    shifts_left_ |= rescale.left_shift != 0;
    guards_ |= rescale.guard_shift != 0;
    rescales_.push_back(rescale);
  }
  uniform_ = !shifts_left_ && !guards_ &&
             std::ranges::count(rescales_, rescales_[0]) == std::ssize(rescales_);

  scalars_.emplace_back(One, 1);
  if (uniform_) {
    scalars_.emplace_back(Mantissa, rescales_[0].mantissa);
    scalars_.emplace_back(RightShift, -rescales_[0].right_shift);
  }
  // Min and max would tie up vector registers. Instead the lower bound is moved to 0, where an
  // unsigned narrowing saturates, and then the upper bound to where an unsigned addition does.
  const auto top = static_cast<int32_t>(highest_value(dtype) - lowest_value(dtype));
  const int32_t offset = zero_point - (full_range_ ? 0 : clamp.lowest);
  if (offset != 0) scalars_.emplace_back(Offset, offset);
  const int32_t headroom = top - (clamp.highest - clamp.lowest);
  if (headroom != 0) scalars_.emplace_back(Headroom, headroom);
  if (!full_range_) scalars_.emplace_back(Restore, clamp.highest - top);
}

void Finish::pack(PackedStream& stream, int64_t first, int64_t channels) const {
  for (const auto& [scalar, value] : scalars_) stream.put(value);
  stream.align(8);
  for (int64_t group = 0; group < channels; group += kGroup) {
    for (const int64_t parity : {0, 1}) {
      const auto put = [&](const auto& value_of) {
        for (int64_t lane = 0; lane < 4; ++lane)
          stream.put(value_of(first + std::min(group + 2 * lane + parity, channels - 1)));
      };
      const auto put_shift = [&](int32_t Rescale::* shift, int sign) {
        put([&](int64_t channel) { return static_cast<int8_t>(sign * rescales_[channel].*shift); });
      };
      put([&](int64_t channel) { return bias_[channel]; });
      if (uniform_) continue;
      if (shifts_left_) put_shift(&Rescale::left_shift, 1);
      put([&](int64_t channel) { return rescales_[channel].mantissa; });
      if (guards_) put_shift(&Rescale::guard_shift, 1);
      put_shift(&Rescale::right_shift, -1);
    }
  }
}

int64_t Finish::bias_position(int64_t channel) const {
  const int64_t half = uniform_ ? 16 : 36 + (shifts_left_ ? 4 : 0) + (guards_ ? 4 : 0);
  return round_up(4 * std::ssize(scalars_), 8) + (channel / kGroup * 2 + channel % 2) * half;
}

// q0-q2  a pixel's even channels, and then its 8 outputs     r2            output
// q3-q4  odd channels                                        r9, r10, r12  sums
// q5-q7  bias, mantissas, shifts                             r0, r3-r6, r8 scalars
class Finish::Writer {
 public:
  Writer(const Finish& finish, Code& code, Cursor& stream, const Tile& tile)
      : finish_(finish), code_(code), stream_(stream), tile_(tile), output_(code, "r2") {}

  void write() {
    load_scalars();
    if (tile_.terms_slot) load_terms();
    // A lone pixel needs two groups at a time to cover the latencies.
    const int64_t width = tile_.pixels == 1 && tile_.row.channels >= 8 * kGroup ? 2 : 1;
    const int64_t passes = tile_.row.channels / (kGroup * width);
    place_pointers(passes > 1);
    code_.repeat(passes, [&] {
      for (int64_t i = 0; i < width; ++i) group(kGroup);
    });
    for (int64_t left = tile_.row.channels - passes * kGroup * width; left > 0; left -= kGroup)
      group(std::min(left, kGroup));
  }

 private:
  void load_scalars() {
    static constexpr const char* kNames[] = {"r0", "r3", "r4", "r5", "r6", "r8"};
    const int64_t count = std::ssize(finish_.scalars_);
    for (int64_t i = 0; i < count; ++i) scalars_[finish_.scalars_[i].first] = kNames[i];
    for (int64_t i = 0; i < count; i += 2)
      code_("ldrd {}, {}, {}", kNames[i], kNames[i + 1], stream_.at(4 * i, kPairReach));
    stream_.rebase(round_up(4 * count, 8));
  }

  static constexpr const char* kTerms[] = {"r10", "r12", "r8"};
  void load_terms() {
    THIMBLE_ASSERT(tile_.row.channels <= kMostChannelsWithTerms);
    code_("ldr r2, [sp, #{}]", *tile_.terms_slot);
    for (int64_t pixel = 0; pixel < tile_.pixels; ++pixel) code_("ldr {}, [r2], #4", kTerms[pixel]);
    code_("str r2, [sp, #{}]", *tile_.terms_slot);
  }

  int64_t sum_position(int64_t pixel, int64_t parity) const {
    return pixel * tile_.row.bytes() + 4 * tile_.row.slot_of(parity);
  }
  int64_t group_bytes() const { return finish_.wide_ ? 2 * kGroup : kGroup; }

  // For a loop, each pointer starts where the group before the first would have left it.
  void place_pointers(bool for_loop) {
    static constexpr const char* kNames[] = {"r9", "r10", "r12"};
    const int64_t last = tile_.pixels - 1;
    const int64_t count = sum_position(last, 1) <= kWordReach ? 1 : std::min<int64_t>(3, last + 1);
    code_("ldr r9, [sp, #{}]", tile_.sums_slot);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t pixel = last - (last - i) % count;
      sums_.emplace_back(code_, kNames[i],
                         for_loop ? sum_position(pixel, 1) - 16 : sum_position(i, 0));
    }
    for (int64_t i = count; i-- > 0;)
      code_.add(kNames[i], "r9", tile_.sums_offset + sums_[i].position());
    output_ = Cursor(code_, "r2", for_loop ? last * tile_.output_stride - group_bytes() : 0);
    code_.add("r2", "r11", output_.position());
    if (for_loop) stream_.move_to(finish_.uniform_ ? -16 : -4);
  }

  void group(int64_t channels) {
    if (channels < kGroup) {
      code_.set("lr", channels);
      code_("vctp.16 lr");
    }
    int64_t read = 0;
    const int64_t batches = ceil_div(tile_.pixels, 3);
    for (int64_t batch = 0; batch < batches; ++batch) {
      const int64_t begin = ceil_div(tile_.pixels * batch, batches);
      const int64_t end = ceil_div(tile_.pixels * (batch + 1), batches);
      read = 0;
      for (const int64_t parity : {0, 1}) {
        loaded_.clear();
        for (int64_t pixel = begin; pixel < end; ++pixel) {
          const int64_t outputs = (turn_ + pixel - begin) % 3;
          const int64_t value = parity == 0 ? outputs : 3 + odd_turn_++ % 2;
          code_("vldrw.32 q{}, {}", value,
                sums_[pixel % std::ssize(sums_)].at(sum_position(pixel, parity), kWordReach));
          if (tile_.terms_slot) code_("vadd.i32 q{0}, q{0}, {1}", value, kTerms[pixel]);
          const int64_t after = rescale(value, read, parity == 0 && pixel == 0);
          narrow(outputs, value, parity);
          if (parity == 1) store(outputs, pixel, channels < kGroup);
          if (pixel == end - 1) read = after;
        }
      }
      turn_ += end - begin;
    }
    stream_.rebase(read);
    output_.rebase(group_bytes());
    for (Cursor& sums : sums_) sums.rebase(16);
  }

  // Returns the position in the stream after the constants that it used.
  int64_t rescale(int64_t value, int64_t position, bool integer_pipe_is_idle) {
    const auto constant = [&](int vector, int64_t bytes) {
      if (const auto held = loaded_.find(vector);
          held == loaded_.end() || held->second != position) {
        code_("{} q{}, {}", bytes == 4 ? "vldrb.s32" : "vldrw.32", vector,
              stream_.at(position, bytes == 4 ? kByteReach : kWordReach));
        loaded_[vector] = position;
      }
      position += bytes;
      return fmt::format("q{}", vector);
    };
    if (integer_pipe_is_idle) {
      code_("vadd.i32 q{0}, q{0}, {1}", value, constant(5, 16));
    } else {
      code_("vmla.s32 q{}, {}, {}", value, constant(5, 16), scalars_[One]);
    }
    if (finish_.shifts_left_) {
      code_("{1}.s32 q{0}, q{0}, {2}", value, finish_.wide_ ? "vqshl" : "vshl", constant(7, 4));
    }
    code_("{1}.s32 q{0}, q{0}, {2}", value, finish_.wide_ ? "vqdmulh" : "vqrdmulh",
          finish_.uniform_ ? scalars_[Mantissa] : constant(6, 16));
    if (finish_.guards_) code_("vqshl.s32 q{0}, q{0}, {1}", value, constant(7, 4));
    // Adds x / 2^31 rounded down, which is -1 if x is negative: ties then round away from zero.
    if (finish_.rounds_negatives_) code_("vqdmlah.s32 q{0}, q{0}, {1}", value, scalars_[One]);
    if (finish_.uniform_) {
      code_("vrshl.s32 q{}, {}", value, scalars_[RightShift]);
    } else {
      code_("vrshl.s32 q{0}, q{0}, {1}", value, constant(7, 4));
    }
    return position;
  }

  void narrow(int64_t outputs, int64_t value, int64_t parity) {
    if (finish_.wide_) add_scalar("vqadd.s32", value, Offset);
    code_("vqmov{}n{}.s32 q{}, q{}", finish_.wide_ && !finish_.full_range_ ? "u" : "",
          parity == 0 ? 'b' : 't', outputs, value);
  }

  void store(int64_t outputs, int64_t pixel, bool partly) {
    const bool wide = finish_.wide_;
    if (!wide) {
      add_scalar("vqadd.s16", outputs, Offset);
      code_("vqmov{1}nb.s16 q{0}, q{0}", outputs, finish_.full_range_ ? "" : "u");
    }
    add_scalar(wide ? "vqadd.u16" : "vqadd.u8", outputs, Headroom);
    add_scalar("vadd.i16", outputs, Restore);
    code_("vstr{}{}.16 q{}, {}", wide ? 'h' : 'b', partly ? "?" : "", outputs,
          output_.at(pixel * tile_.output_stride, wide ? kHalfwordReach : kByteReach));
  }

  void add_scalar(std::string_view mnemonic, int64_t vector, Scalar scalar) {
    if (scalars_.contains(scalar)) code_("{0} q{1}, q{1}, {2}", mnemonic, vector, scalars_[scalar]);
  }

  const Finish& finish_;
  Code& code_;
  Cursor& stream_;
  const Tile& tile_;
  Cursor output_;
  std::vector<Cursor> sums_;
  std::map<Scalar, std::string> scalars_;
  std::map<int, int64_t> loaded_;  // the position in the stream that a register holds
  int64_t turn_ = 0;
  int64_t odd_turn_ = 0;
};

void Finish::write(Code& code, Cursor& stream, const Tile& tile) const {
  Writer(*this, code, stream, tile).write();
}

bool sums_fit(const Convolution& conv) {
  for (int64_t channel = 0; conv.dtype == DType::Int16 && channel < conv.output_channels;
       ++channel) {
    if (conv.sum_bound(channel) > INT32_MAX) return false;
  }
  return true;
}

}  // namespace thimble::helium
