#include "compiler/lower/matrix/helium/finish.h"

#include <algorithm>
#include <array>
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

Finish::Finish(const Convolution& conv, int64_t seedable_pixels)
    : Finish(conv.dtype, folded_biases(conv), conv.multipliers, conv.output_zero_point,
             conv.clamp) {
  has_table_ = conv.table.has_value();
  // Halves take two bytes a channel more than lines, and a third of a cycle less an output.
  constexpr int64_t kManyPixels = 12;
  const bool seedable = seedable_pixels > 1;
  if (!wide_ && !(seedable_pixels >= kManyPixels && fit_halves(conv)) && !fit_lines(conv) &&
      seedable)
    fit_halves(conv);
  seeded_ = seedable && !lines_;
}

bool Finish::fit_halves(const Convolution& conv) {
  const thumb::Filters filters = thumb::filters_of(conv);
  halves_ = Halves::fit(filters);
  if (!halves_) return false;
  uniform_ &= filters.per_tensor();
  for (int64_t channel = 0; channel < conv.output_channels; ++channel) {
    bias_[channel] = halves_->channels[channel].bias;
    rescales_[channel] = {0, halves_->channels[channel].mantissa, 0, 0};
    is_constant_.push_back(filters.channels[channel].constant.has_value());
  }
  shifts_left_ = guards_ = shifts_right_ = false;
  std::erase_if(scalars_,
                [](const auto& each) { return each.first == RightShift || each.first == Offset; });
  if (uniform_) scalars_.emplace_back(Factor, halves_->channels[0].factor);
  scalars_.emplace_back(Offset, conv.output_zero_point - (full_range_ ? 0 : conv.clamp.lowest));
  return true;
}

bool Finish::fit_lines(const Convolution& conv) {
  // Finding lines takes time, which a deeper layer would hardly repay. They need no clamp, and
  // give each channel a mantissa of its own.
  constexpr int64_t kDeepest = 512;
  if (uniform_ || !full_range_ || conv.depth() > kDeepest) return false;
  thumb::Filters filters{conv.dtype, conv.output_zero_point, conv.clamp, {}};
  for (int64_t channel = 0; channel < conv.output_channels; ++channel) {
    filters.channels.push_back({.bias = bias_[channel],
                                .sums = conv.sum_range(channel),
                                .multiplier = conv.multipliers[channel]});
  }
  lines_ = Lines::fit(filters, std::array<int64_t, 1>{}, conv.output_channels);
  if (!lines_) return false;
  for (int64_t channel = 0; channel < conv.output_channels; ++channel) {
    bias_[channel] = lines_->lines[channel].offset;
    rescales_[channel] = {0, lines_->lines[channel].multiplier, 0, 0};
  }
  shifts_right_ = false;
  scalars_ = {{One, lines_->lines[0].scale}};
  return true;
}

Finish::Finish(DType dtype, std::vector<int32_t> bias, std::vector<Multiplier> multipliers,
               int32_t zero_point, CodeRange clamp)
    : wide_(dtype == DType::Int16),
      bias_(std::move(bias)),
      rounds_negatives_(!wide_ && clamp.lowest < zero_point),
      full_range_(clamp.lowest == lowest_value(dtype) && clamp.highest == highest_value(dtype)),
      shifts_right_(!wide_ || shared_shift(multipliers) != 0) {
  for (const Multiplier& multiplier : multipliers) {
    const int exponent = multiplier.mantissa == 0 ? -1 : multiplier.exponent;
    Rescale rescale{std::max(exponent, 0), multiplier.mantissa, 0, std::max(-exponent, 0)};
    if (!shifts_right_) {
      rescale = {0, scaled_mantissa(multiplier, 0), 0, 0};
    } else if (wide_) {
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
    if (shifts_right_) scalars_.emplace_back(RightShift, -rescales_[0].right_shift);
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
      if (!seeded_) put([&](int64_t channel) { return bias_[channel]; });
      if (uniform_) continue;
      put([&](int64_t channel) { return rescales_[channel].mantissa; });
      if (shifts_left_) put_shift(&Rescale::left_shift, 1);
      if (guards_) put_shift(&Rescale::guard_shift, 1);
      if (shifts_right_) put_shift(&Rescale::right_shift, -1);
    }
    for (int64_t lane = 0; halves_ && !uniform_ && lane < kGroup; ++lane)
      stream.put(halves_->channels[first + std::min(group + lane, channels - 1)].factor);
  }
}

// 16 bytes of biases, 16 of mantissas, and 4 of each kind of shift.
int64_t Finish::half_bytes() const {
  const int64_t shifts = (shifts_right_ ? 4 : 0) + (shifts_left_ ? 4 : 0) + (guards_ ? 4 : 0);
  return (seeded_ ? 0 : 16) + (uniform_ ? 0 : 16 + shifts);
}

int64_t Finish::bias_position(int64_t channel) const {
  return round_up(4 * std::ssize(scalars_), 8) + channel / kGroup * group_bytes() +
         channel % 2 * half_bytes();
}

// Works through vectors of four sums: a batch of pixels' even channels, then their odd ones.
//
//   q0-q2  a pixel's 8 outputs         r2             output
//   q3-q4  vectors under way           r9, r10, r12   sums; or the last two and r8, pixels' terms
//   q5-q7  bias, mantissas, shifts     r0, r3-r6, r8  scalars; or r8, the table
// Halves have their factors in q5, and a table's indices in q7.
class Finish::Writer {
 public:
  Writer(const Finish& finish, Code& code, Cursor& stream, const Tile& tile)
      : finish_(finish), code_(code), stream_(stream), tile_(tile), output_(code, r2, r11) {}

  void write() {
    load_scalars();
    if (tile_.terms) load_terms();
    if (finish_.has_table_) code_ << ldr(kTable, Code::argument(4));
    if (finish_.halves_ && finish_.has_table_) code_ << vmov(i32, kIndices, 0);
    if (finish_.halves_ && finish_.uniform_) code_ << vdup(i16, kFactors, scalars_[Factor]);
    code_ << ldr(r9, tile_.sums);
    std::vector<Cursor*> cursors = {&output_, &stream_};
    // One pointer reaches the sums of a small tile.
    const int64_t pointers =
        sum_position(tile_.pixels - 1, 1) > kWordReach ? std::min<int64_t>(tile_.pixels, 3) : 1;
    for (int64_t i = 0; i < pointers; ++i)
      sums_.emplace_back(code_, std::array{r9, r10, r12}[i], r9);
    for (int64_t i = pointers; i-- > 0;) cursors.push_back(&sums_[i]);

    const int64_t whole = tile_.row.channels / kGroup;
    const auto body = [&] { group(kGroup); };
    constexpr int64_t kPixelBytes = 64;  // of code, about
    if (whole > 2 || (whole == 2 && tile_.runs * code_.overlap_cycles() <
                                        code_.target().byte_price() * kPixelBytes * tile_.pixels)) {
      code_.settle(cursors, body);
      code_.overlap(whole, body);
    } else {
      for (int64_t i = 1; i < pointers; ++i) sums_[i].move_to(sum_position(i, 0));
      for (int64_t i = 0; i < whole; ++i) body();
    }
    if (const int64_t rest = tile_.row.channels % kGroup; rest != 0) {
      code_ << mov(lr, rest) << vctp(i16, lr);
      group(rest);
    }
  }

 private:
  static constexpr Vec kBias = q5, kMantissas = q6, kShifts = q7, kFactors = q5, kIndices = q7;
  static constexpr Reg kTable = r8;
  static constexpr std::array kTerms = {r10, r12, r8};

  void load_scalars() {
    static constexpr std::array kRegisters = {r0, r3, r4, r5, r6, r8};
    const int64_t count = std::ssize(finish_.scalars_);
    for (int64_t i = 0; i < count; ++i) scalars_[finish_.scalars_[i].first] = kRegisters[i];
    for (int64_t i = 0; i < count; i += 2)
      code_ << ldrd(kRegisters[i], kRegisters[i + 1], stream_.at(4 * i, kPairReach));
    stream_.rebase(finish_.bias_position(0));
  }

  void load_terms() {
    THIMBLE_ASSERT(tile_.row.channels <= kMostChannelsWithTerms);
    code_ << ldr(r2, *tile_.terms);
    for (int64_t pixel = 0; pixel < tile_.pixels; ++pixel) code_ << ldr(kTerms[pixel], r2.then(4));
    code_ << str(r2, *tile_.terms);
  }

  int64_t sum_position(int64_t pixel, int64_t parity) const {
    return pixel * tile_.row.bytes() + 4 * tile_.row.slot_of(parity);
  }

  void group(int64_t channels) {
    const int64_t batches = ceil_div(tile_.pixels, 3);
    int64_t index = 0;
    loaded_.clear();
    for (int64_t batch = 0; batch < batches; ++batch) {
      for (const int64_t parity : {0, 1}) {
        for (int64_t pixel = ceil_div(tile_.pixels * batch, batches);
             pixel < ceil_div(tile_.pixels * (batch + 1), batches); ++pixel, ++index) {
          const Vec value = q3 + index % 2;
          if (finish_.lines_) {
            follow_line(q0 + pixel % 3, value, index % 2 == 0 ? kBias : kShifts, pixel, parity);
          } else {
            multiply(value, pixel, parity, index % 4 == 0);
            narrow(q0 + pixel % 3, value, parity);
          }
          if (parity == 1) store(q0 + pixel % 3, value, pixel, channels < kGroup);
        }
      }
    }
    stream_.rebase(finish_.group_bytes());
    output_.rebase(finish_.wide_ ? 2 * kGroup : kGroup);
    for (Cursor& sums : sums_) sums.rebase(16);
  }

  Vec constant(Vec vector, int64_t position) {
    if (std::exchange(loaded_.try_emplace(vector.number, -1).first->second, position) != position) {
      code_ << (vector == kShifts ? vldrb(s32, vector, stream_.at(position, kByteReach))
                                  : vldrw(u32, vector, stream_.at(position, kWordReach)));
    }
    return vector;
  }

  void load_sums(Vec vector, int64_t pixel, int64_t parity) {
    code_ << vldrw(u32, vector,
                   sums_[pixel % std::ssize(sums_)].at(sum_position(pixel, parity), kWordReach));
  }

  void follow_line(Vec outputs, Vec value, Vec sums, int64_t pixel, int64_t parity) {
    const int64_t first = parity * finish_.half_bytes();
    load_sums(sums, pixel, parity);
    code_ << vldrw(u32, value, stream_.at(first, kWordReach))
          << vmla(s32, value, sums, scalars_[One]);
    code_ << vqdmulh(s32, value, value, constant(kMantissas, first + 16))
          << (parity == 0 ? vqshrnb : vqshrnt)(s32, outputs, value, finish_.lines_->word_shift());
  }

  void multiply(Vec value, int64_t pixel, int64_t parity, bool relieves_multiplier) {
    const int64_t first = parity * finish_.half_bytes();
    const int64_t scales = first + (finish_.seeded_ ? 0 : 16);
    load_sums(value, pixel, parity);
    if (tile_.terms) code_ << vadd(i32, value, value, kTerms[pixel]);
    if (!finish_.seeded_) {
      // The integer pipe is the busier one, unless the multiplier breaks ties or nothing shifts.
      const Vec bias = constant(kBias, first);
      const bool multiplier_is_busy =
          finish_.rounds_negatives_ || (!finish_.shifts_right_ && finish_.full_range_);
      code_ << (multiplier_is_busy && !tile_.terms && relieves_multiplier
                    ? vadd(i32, value, value, bias)
                    : vmla(s32, value, bias, scalars_[One]));
    }
    const PerLane mantissas =
        finish_.uniform_ ? PerLane(scalars_[Mantissa]) : constant(kMantissas, scales);
    if (finish_.shifts_left_)
      code_ << (finish_.wide_ ? vqshl : vshl)(s32, value, value, constant(kShifts, scales + 16));
    code_ << (finish_.wide_ && finish_.shifts_right_ ? vqdmulh : vqrdmulh)(s32, value, value,
                                                                           mantissas);
  }

  void narrow(Vec outputs, Vec value, int64_t parity) {
    const int64_t end = (parity + 1) * finish_.half_bytes();
    if (finish_.guards_) code_ << vqshl(s32, value, value, constant(kShifts, end - 8));
    // Adds x / 2^31 rounded down, which is -1 if x is negative: ties then round away from zero.
    if (finish_.rounds_negatives_) code_ << vqdmlah(s32, value, value, scalars_[One]);
    if (finish_.halves_ && finish_.halves_->shift > 0) {
      code_ << (parity == 0 ? vqshrnb : vqshrnt)(s32, outputs, value, finish_.halves_->shift);
      return;
    }
    if (finish_.shifts_right_) {
      code_ << (finish_.uniform_ ? vrshl_by(s32, value, scalars_[RightShift])
                                 : vrshl(s32, value, value, constant(kShifts, end - 4)));
    }
    if (finish_.wide_) add_scalar(vqadd, s32, value, Offset);
    const bool to_unsigned = finish_.wide_ && !finish_.full_range_;
    code_ << (parity == 0 ? (to_unsigned ? vqmovunb : vqmovnb)
                          : (to_unsigned ? vqmovunt : vqmovnt))(s32, outputs, value);
  }

  void store(Vec outputs, Vec spare, int64_t pixel, bool partly) {
    const int64_t bytes = finish_.wide_ ? 2 : 1;
    // Narrowing leaves the top of each half as it was.
    const Vec codes = finish_.halves_ && finish_.has_table_ ? kIndices : outputs;
    if (finish_.halves_) {
      if (!finish_.uniform_) constant(kFactors, 2 * finish_.half_bytes());
      code_ << vqrdmlash(s16, outputs, kFactors, scalars_[Offset]);
    } else if (bytes == 1) {
      add_scalar(vqadd, s16, outputs, Offset);
    }
    if (finish_.lines_ && finish_.lines_->half_shift() > 0) {
      code_ << vqshrnb(s16, codes, outputs, finish_.lines_->half_shift());
    } else if (bytes == 1) {
      code_ << (finish_.full_range_ ? vqmovnb : vqmovunb)(s16, codes, outputs);
    }
    if (finish_.has_table_) {
      if (!finish_.halves_) code_ << vmovlb(u8, spare, codes);
      code_ << vldrb(u16, outputs, kTable[finish_.halves_ ? codes : spare]);
    }
    add_scalar(vqadd, uN(8 * bytes), outputs, Headroom);
    add_scalar(vadd, i16, outputs, Restore);
    code_ << predicated(
        vstr(bytes)(i16, outputs, output_.at(pixel * tile_.output_stride, bytes * kByteReach)),
        partly);
  }

  void add_scalar(decltype(vadd)& how, LaneType type, Vec vector, Scalar scalar) {
    if (scalars_.contains(scalar)) code_ << how(type, vector, vector, scalars_[scalar]);
  }

  const Finish& finish_;
  Code& code_;
  Cursor& stream_;
  const Tile& tile_;
  Cursor output_;
  std::vector<Cursor> sums_;
  std::map<Scalar, Reg> scalars_;
  std::map<int, int64_t> loaded_;  // the position in the stream that a register holds
};

void Finish::write(Code& code, Cursor& stream, const Tile& tile) const {
  Writer(*this, code, stream, tile).write();
}

std::optional<int> shared_shift(std::span<const Multiplier> factors) {
  int least = 0;
  int most = 15;
  for (const Multiplier& factor : factors) {
    if (factor.mantissa == 0) continue;
    if (factor.mantissa < 0) return std::nullopt;
    least = std::max(least, -16 - factor.exponent);
    most = std::min(most, -factor.exponent);
  }
  return least <= most ? std::optional(least) : std::nullopt;
}

int32_t scaled_mantissa(const Multiplier& factor, int shift) {
  return factor.mantissa == 0 ? 0 : factor.short_mantissa() << (16 + factor.exponent + shift);
}

bool sums_fit(const Convolution& conv) {
  if (conv.dtype == DType::Int8) return true;
  for (int64_t channel = 0; channel < conv.output_channels; ++channel) {
    if (conv.sum_range(channel).bound() > INT32_MAX) return false;
  }
  return true;
}

}  // namespace thimble::helium
