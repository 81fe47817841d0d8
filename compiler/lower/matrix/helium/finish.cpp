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
  if (scalars_.size() % 2 != 0) stream.put(int32_t{0});  // they are loaded in pairs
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
      put([&](int64_t channel) { return rescales_[channel].mantissa; });
      if (shifts_left_) put_shift(&Rescale::left_shift, 1);
      if (guards_) put_shift(&Rescale::guard_shift, 1);
      put_shift(&Rescale::right_shift, -1);
    }
  }
}

void Finish::end(PackedStream& stream) const {
  for (int64_t i = bias_position(0); i < bias_position(kGroup); ++i) stream.put(int8_t{0});
}

int64_t Finish::bias_position(int64_t channel) const {
  // Four channels have 16 bytes of biases, 16 of mantissas, and 4 of each kind of shift.
  const int64_t half = uniform_ ? 16 : 36 + (shifts_left_ ? 4 : 0) + (guards_ ? 4 : 0);
  return round_up(4 * std::ssize(scalars_), 8) + (channel / kGroup * 2 + channel % 2) * half;
}

// Works through vectors of four sums: a batch of pixels' even channels, then their odd ones. Each
// is multiplied two vectors before it is shifted and narrowed, also across the end of the loop.
//
// q0-q2  a pixel's 8 outputs         r2             output
// q3-q4  vectors under way           r9, r10, r12   sums; or the last two and r8, pixels' terms
// q5-q7  bias, mantissas, shifts     r0, r3-r6, r8  scalars
class Finish::Writer {
 public:
  Writer(const Finish& finish, Code& code, Cursor& stream, const Tile& tile)
      : finish_(finish), code_(code), stream_(stream), tile_(tile), output_(code, "r2") {
    const int64_t batches = ceil_div(tile.pixels, 3);
    for (int64_t batch = 0; batch < batches; ++batch) {
      for (const int64_t parity : {0, 1}) {
        for (int64_t pixel = ceil_div(tile.pixels * batch, batches);
             pixel < ceil_div(tile.pixels * (batch + 1), batches); ++pixel) {
          vectors_.push_back({pixel, parity});
        }
      }
    }
  }

  void write() {
    const int64_t whole = tile_.row.channels / kGroup;
    const int64_t rest = tile_.row.channels % kGroup;
    const bool loops = whole > (tile_.hot && tile_.pixels <= 3 ? 2 : 1);
    load_scalars();
    if (tile_.terms_slot) load_terms();
    place_pointers(loops);
    multiply(0);
    multiply(1);
    if (loops) {
      code_.repeat(whole, [&] {
        const int64_t entry = stream_.position();
        group(kGroup, true);
        stream_.move_to(entry);
      });
    }
    for (int64_t i = 0; !loops && i < whole; ++i) group(kGroup, i + 1 < whole || rest != 0);
    if (rest != 0) group(rest, false);
  }

 private:
  struct Vector {
    int64_t pixel;
    int64_t parity;
  };

  // The vector registers of the constants.
  static constexpr int kBias = 5;
  static constexpr int kMantissas = 6;
  static constexpr int kShifts = 7;
  static constexpr const char* kTerms[] = {"r10", "r12", "r8"};

  void load_scalars() {
    static constexpr const char* kNames[] = {"r0", "r3", "r4", "r5", "r6", "r8"};
    const int64_t count = std::ssize(finish_.scalars_);
    for (int64_t i = 0; i < count; ++i) scalars_[finish_.scalars_[i].first] = kNames[i];
    for (int64_t i = 0; i < count; i += 2)
      code_("ldrd {}, {}, {}", kNames[i], kNames[i + 1], stream_.at(4 * i, kPairReach));
    stream_.rebase(finish_.bias_position(0));
  }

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
  int64_t half_bytes() const { return finish_.bias_position(1) - finish_.bias_position(0); }

  // A pointer that a loop is the first to use starts where a pass before would have left it.
  void place_pointers(bool for_loop) {
    const int64_t last = tile_.pixels - 1;
    code_("ldr r9, [sp, #{}]", tile_.sums_slot);
    sums_.emplace_back(code_, "r9", -tile_.sums_offset);
    if (sum_position(last, 1) > kWordReach) {
      sums_.emplace_back(code_, "r10", sum_position(1, 0));
      if (last >= 2) {
        sums_.emplace_back(
            code_, "r12",
            for_loop ? sum_position(last - (last - 2) % 3, 1) - 16 : sum_position(2, 0));
      }
    }
    for (size_t i = 1; i < sums_.size(); ++i)
      code_.add(sums_[i].name(), "r9", tile_.sums_offset + sums_[i].position());
    output_ = Cursor(code_, "r2", for_loop ? last * tile_.output_stride - group_bytes() : 0);
    code_.add("r2", "r11", output_.position());
  }

  void group(int64_t channels, bool goes_on) {
    if (channels < kGroup) {
      code_.set("lr", channels);
      code_("vctp.16 lr");
    }
    const int64_t count = std::ssize(vectors_);
    loaded_.erase(kShifts);
    for (int64_t i = 0; i < count; ++i) {
      const auto [pixel, parity] = vectors_[i];
      shift(3 + i % 2, parity);
      narrow(pixel % 3, 3 + i % 2, parity);
      if (parity == 1) store(pixel % 3, pixel, channels < kGroup);
      if (i + 2 < count || goes_on) multiply(i + 2);
    }
    stream_.rebase(2 * half_bytes());
    for (auto& [vector, position] : loaded_) position -= 2 * half_bytes();
    output_.rebase(group_bytes());
    for (Cursor& sums : sums_) sums.rebase(16);
  }

  std::string constant(int vector, int64_t position) {
    if (const auto held = loaded_.find(vector); held == loaded_.end() || held->second != position) {
      code_("{} q{}, {}", vector == kShifts ? "vldrb.s32" : "vldrw.32", vector,
            stream_.at(position, vector == kShifts ? kByteReach : kWordReach));
      loaded_[vector] = position;
    }
    return fmt::format("q{}", vector);
  }

  // An index past the last vector is one of the next group's.
  void multiply(int64_t index) {
    const int64_t ahead = index / std::ssize(vectors_);
    const auto [pixel, parity] = vectors_[index % std::ssize(vectors_)];
    const int64_t value = 3 + index % 2;
    const int64_t bias = (2 * ahead + parity) * half_bytes();
    code_(
        "vldrw.32 q{}, {}", value,
        sums_[pixel % std::ssize(sums_)].at(sum_position(pixel, parity) + 16 * ahead, kWordReach));
    if (tile_.terms_slot) code_("vadd.i32 q{0}, q{0}, {1}", value, kTerms[pixel]);
    // The integer pipe is the busier one, unless the multiplier breaks ties too.
    if (finish_.rounds_negatives_ && !tile_.terms_slot && index % 4 == 0) {
      code_("vadd.i32 q{0}, q{0}, {1}", value, constant(kBias, bias));
    } else {
      code_("vmla.s32 q{}, {}, {}", value, constant(kBias, bias), scalars_[One]);
    }
    if (finish_.shifts_left_) {
      code_("{1}.s32 q{0}, q{0}, {2}", value, finish_.wide_ ? "vqshl" : "vshl",
            constant(kShifts, bias + 32));
    }
    code_("{1}.s32 q{0}, q{0}, {2}", value, finish_.wide_ ? "vqdmulh" : "vqrdmulh",
          finish_.uniform_ ? scalars_[Mantissa] : constant(kMantissas, bias + 16));
  }

  void shift(int64_t value, int64_t parity) {
    const int64_t end = (parity + 1) * half_bytes();
    if (finish_.guards_) code_("vqshl.s32 q{0}, q{0}, {1}", value, constant(kShifts, end - 8));
    // Adds x / 2^31 rounded down, which is -1 if x is negative: ties then round away from zero.
    if (finish_.rounds_negatives_) code_("vqdmlah.s32 q{0}, q{0}, {1}", value, scalars_[One]);
    if (finish_.uniform_) {
      code_("vrshl.s32 q{}, {}", value, scalars_[RightShift]);
    } else {
      code_("vrshl.s32 q{0}, q{0}, {1}", value, constant(kShifts, end - 4));
    }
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
  std::vector<Vector> vectors_;
};

void Finish::write(Code& code, Cursor& stream, const Tile& tile) const {
  Writer(*this, code, stream, tile).write();
}

bool sums_fit(const Convolution& conv) {
  if (conv.dtype == DType::Int8) return true;
  for (int64_t channel = 0; channel < conv.output_channels; ++channel) {
    if (conv.sum_range(channel).bound() > INT32_MAX) return false;
  }
  return true;
}

}  // namespace thimble::helium
