#include "compiler/lower/matrix/helium/quad_finish.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "compiler/lower/matrix/helium/finish.h"
#include "compiler/lower/matrix/helium/halves.h"
#include "compiler/lower/matrix/helium/lines.h"

namespace thimble::helium {
namespace {

//   q0-q3  the channels, narrowed into q0 and q1    r0-r6, r8  their offsets and multipliers
//   q4     the bytes     q5  where they go          r10  the zero point, or r11 + 4
//   q6-q7  the scale, shifts or clamp               r12  one    r7  the table
// Shifts of words take q4 to q7, and leave the rest to share q0 to q3.
constexpr std::array kQuadOffsets = {r0, r2, r4, r6};
constexpr std::array kQuadMultipliers = {r1, r3, r5, r8};

}  // namespace

ChannelGroups::ChannelGroups(int64_t channels, int64_t set_size)
    : size(ceil_div(set_size, ceil_div(set_size, 4))) {
  for (int64_t set = 0; set < channels; set += set_size) {
    for (int64_t first = 0; first < set_size; first += size)
      firsts.push_back(set + std::min(first, set_size - size));
  }
}

std::optional<QuadFinish> QuadFinish::plan(const PlacedConvolution& conv,
                                           const thumb::Filters& filters,
                                           const ChannelGroups& groups, bool may_seed) {
  QuadFinish finish;
  finish.has_table_ = conv.table.has_value();
  const int64_t element = byte_size(conv.dtype);
  finish.channels_ = groups.size;
  finish.zero_point_ = filters.zero_point;
  finish.clamp_ = filters.clamp;
  finish.alignment_ = std::gcd(std::gcd(int64_t{4}, groups.size * element),
                               std::gcd(conv.pixel_stride, conv.output_channels * element));
  for (const int64_t first : groups.firsts)
    finish.alignment_ = std::gcd(finish.alignment_, first * element);
  for (const thumb::Filter& filter : filters.channels)
    finish.is_constant_.push_back(filter.constant.has_value());
  if (filters.bound() > INT32_MAX) return std::nullopt;
  // Halves beat a line only if they need not add the bias.
  const bool exact = element == 2 ? finish.plan_int16(filters, groups)
                                  : (may_seed && finish.fit_halves(filters, groups)) ||
                                        finish.fit_lines(filters, groups) ||
                                        finish.fit_halves(filters, groups) ||
                                        finish.plan_words(filters, groups);
  finish.seeded_ = may_seed && finish.method_ != Method::Line;
  return exact ? std::optional(finish) : std::nullopt;
}

bool QuadFinish::fit_lines(const thumb::Filters& filters, const ChannelGroups& groups) {
  const std::optional<Lines> fitted = Lines::fit(filters, groups.firsts, groups.size);
  if (!fitted) return false;
  shift_ = fitted->word_shift();
  half_shift_ = fitted->half_shift();
  for (const auto& [offset, multiplier, scale] : fitted->lines)
    constants_.push_back({offset, multiplier, scale});
  return true;
}

bool QuadFinish::fit_halves(const thumb::Filters& filters, const ChannelGroups& groups) {
  const std::optional<Halves> fitted = Halves::fit(filters);
  if (!fitted) return false;
  method_ = Method::ShiftHalves;
  shift_ = fitted->shift;
  for (const int64_t first : groups.firsts) {
    for (const auto& [bias, mantissa, factor] :
         std::span(fitted->channels).subspan(first, channels_))
      constants_.push_back({bias, mantissa, factor});
  }
  return true;
}

bool QuadFinish::plan_words(const thumb::Filters& filters, const ChannelGroups& groups) {
  method_ = Method::ShiftWords;
  for (const int64_t first : groups.firsts) {
    for (const thumb::Filter& filter : std::span(filters.channels).subspan(first, channels_)) {
      if (!filter.constant && filter.multiplier.exponent >= 0) return false;
      constants_.push_back(
          filter.constant
              ? Channel{(*filter.constant - zero_point_) * 4, 1 << 30, 1}
              : Channel{filter.bias, filter.multiplier.mantissa, -filter.multiplier.exponent});
    }
  }
  return true;
}

bool QuadFinish::plan_int16(const thumb::Filters& filters, const ChannelGroups& groups) {
  method_ = Method::Int16;
  std::vector<Multiplier> factors;
  for (const thumb::Filter& filter : filters.channels) {
    if (!filter.constant) factors.push_back(filter.multiplier);
  }
  const std::optional<int> shift = shared_shift(factors);
  if (!shift || zero_point_ != 0) return false;
  shift_ = *shift;
  for (const int64_t first : groups.firsts) {
    for (const thumb::Filter& filter : std::span(filters.channels).subspan(first, channels_)) {
      constants_.push_back(filter.constant
                               ? Channel{*filter.constant * (2 << shift_), 1 << 30}
                               : Channel{filter.bias, scaled_mantissa(filter.multiplier, shift_)});
    }
  }
  return true;
}

int64_t QuadFinish::quad_cycles() const {
  const int64_t extra = method_ == Method::Line || method_ == Method::Int16 ? 0 : 4;
  return 4 * channels_ + 5 + extra + 3 * (channels_ / alignment_ - 1);
}

void QuadFinish::pack(PackedStream& stream, int64_t group) const {
  const auto own = std::span(constants_).subspan(group * channels_, channels_);
  if (method_ == Method::Line) stream.put(own[0].shift);
  for (int64_t i = 0; method_ == Method::ShiftHalves && i < 4; ++i)
    stream.put(static_cast<int16_t>(own[std::min(i / 2 + i % 2 * 2, channels_ - 1)].shift));
  for (int64_t i = 0; method_ == Method::ShiftWords && i < channels_; ++i)
    stream.put(-own[i].shift);
  for (const Channel& channel : own) {
    if (!seeded_) stream.put(channel.offset);
    stream.put(channel.multiplier);
  }
}

void QuadFinish::write(Code& code, const Mem& table,
                       const std::function<void(const Code::Body&)>& loop) const {
  load_constants(code);
  code.add(r9, sums_position(last_loaded()) - quad_bytes());
  const Mem stream = has_table_ ? code.slot() : Mem{};
  if (has_table_) code << str(r7, stream) << ldr(r7, table);
  loop([&] { write_quad(code); });
  if (has_table_) code << ldr(r7, stream);
}

void QuadFinish::load_constants(Code& code) const {
  const int64_t vectors = method_ == Method::Line          ? 1
                          : method_ == Method::ShiftHalves ? 2
                          : method_ == Method::ShiftWords  ? channels_
                                                           : 0;
  for (int64_t i = 0; i < vectors; ++i) {
    const Reg value = i % 2 == 0 ? r10 : r12;
    code << ldr(value, r7.then(4)) << vdup(i32, q7 + -i, value);
  }
  for (int64_t i = 0; i < channels_; i += seeded_ ? 2 : 1) {
    code << (seeded_ ? ldrd(kQuadMultipliers[i], kQuadMultipliers[i + 1], r7.then(8))
                     : ldrd(kQuadOffsets[i], kQuadMultipliers[i], r7.then(8)));
  }
  if (method_ == Method::Int16) {
    if (clamp_.lowest != INT16_MIN) code << movw(r10, clamp_.lowest & 0xFFFF) << vdup(i16, q6, r10);
    if (clamp_.highest != INT16_MAX)
      code << movw(r12, clamp_.highest & 0xFFFF) << vdup(i16, q7, r12);
    if (channels_ > 2) code << add(r10, r11, 4);
  } else if (method_ != Method::Line) {
    code.set(r10, zero_point_);
    if (clamp_.lowest < zero_point_) code << mov(r12, 1);
  }
}

void QuadFinish::write_quad(Code& code) const {
  const bool wide = method_ == Method::Int16;
  for (int64_t turn = 0; turn < 4; ++turn) {
    // Narrowing interleaves, so bytes pair channels 0 and 2, and halves pair 0 and 1.
    const int64_t channel = wide ? turn : turn / 2 + turn % 2 * 2;
    if (channel >= channels_) continue;
    const Vec value = q0 + (turn / 2 + turn % 2 * 2);
    const Vec halves = q0 + turn / 2;
    const Reg multiplier = kQuadMultipliers[channel];
    // r9 trails by a quad until the last load, which leaves it at that channel's sums.
    const Mem at = r9[quad_bytes() + 16 * (channel - last_loaded())];
    code << vldrw(u32, value, channel == last_loaded() ? at.moving() : at);
    if (method_ == Method::Line) {
      code << vmlas(s32, value, q7, kQuadOffsets[channel]);
    } else if (!seeded_) {
      code << vadd(i32, value, value, kQuadOffsets[channel]);
    }
    const bool truncates = method_ == Method::Line || (wide && shift_ > 0);
    code << (truncates ? vqdmulh : vqrdmulh)(s32, value, value, multiplier);
    // Adds x / 2^31 rounded down, which is -1 if x is negative: ties then round away from zero.
    if (!wide && clamp_.lowest < zero_point_) code << vqdmlah(s32, value, value, r12);
    if (method_ == Method::ShiftWords) code << vrshl(s32, value, value, q7 + -channel);
    const bool top = turn % 2 == 1;
    code << (shift_ == 0 ? (top ? vqmovnt : vqmovnb)(s32, halves, value)
             : wide      ? (top ? vqrshrnt : vqrshrnb)(s32, halves, value, shift_)
                         : (top ? vqshrnt : vqshrnb)(s32, halves, value, shift_));
  }
  const bool crowded = method_ == Method::ShiftWords;
  Vec offsets = crowded ? q2 : q5;
  Vec bytes = crowded ? q0 : q4;
  if (!wide) narrow_to_bytes(code, bytes, offsets);
  if (has_table_) {
    code << vldrb(u8, offsets, r7[bytes]);
    std::swap(bytes, offsets);
  }
  code << vldrw(u32, offsets, r9[-sums_position(last_loaded())]);
  if (!wide) return scatter(code, bytes, channels_, r11, offsets);
  for (int64_t pair = 0; 2 * pair < channels_; ++pair) {
    const Vec halves = q0 + pair;
    if (clamp_.lowest != INT16_MIN) code << vmax(s16, halves, halves, q6);
    if (clamp_.highest != INT16_MAX) code << vmin(s16, halves, halves, q7);
    scatter(code, halves, std::min<int64_t>(2 * channels_ - 4 * pair, 4), pair == 0 ? r11 : r10,
            offsets);
  }
}

void QuadFinish::narrow_to_bytes(Code& code, Vec result, Vec spare) const {
  // The usual zero point of a ReLU is one addition to all sixteen bytes.
  const bool unsigned_first = method_ == Method::ShiftWords && zero_point_ == INT8_MIN;
  for (int64_t i = 0; i < std::min<int64_t>(channels_, 2); ++i) {
    const Vec halves = q0 + i;
    if (method_ == Method::ShiftHalves) code << vqrdmlash(s16, halves, q7 + -i, r10);
    if (method_ == Method::ShiftWords && !unsigned_first && zero_point_ != 0)
      code << vqadd(s16, halves, halves, r10);
    code << (half_shift_ > 0  ? (i == 1 ? vqshrnt : vqshrnb)(s16, result, halves, half_shift_)
             : unsigned_first ? (i == 1 ? vqmovunt : vqmovunb)(s16, result, halves)
                              : (i == 1 ? vqmovnt : vqmovnb)(s16, result, halves));
  }
  if (unsigned_first) code << vadd(i8, result, result, r10);
  if (clamp_.lowest != INT8_MIN)
    code << vmov(i8, spare, clamp_.lowest & 0xFF) << vmax(s8, result, result, spare);
  if (clamp_.highest != INT8_MAX)
    code << vmov(i8, spare, clamp_.highest & 0xFF) << vmin(s8, result, result, spare);
}

// The low `bytes` of each word, in as many pieces as alignment demands.
void QuadFinish::scatter(Code& code, Vec words, int64_t bytes, Reg base, Vec offsets) const {
  for (int64_t done = 0; done < bytes; done += alignment_) {
    if (done > 0) code << vshr(u32, words, words, 8 * alignment_) << add(base, base, alignment_);
    code << vstr(alignment_)(i32, words, base[offsets]);
  }
  code.add(base, alignment_ - bytes);
}

}  // namespace thimble::helium
