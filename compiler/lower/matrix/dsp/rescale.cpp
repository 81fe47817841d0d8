#include "compiler/lower/matrix/dsp/rescale.h"

#include <algorithm>

#include "compiler/lower/matrix/dsp/line_fit.h"

namespace thimble::dsp {

using thumb::Filter;

int32_t clamp_origin(DType dtype, CodeRange clamp) {
  const bool whole = clamp.lowest == lowest_value(dtype) && clamp.highest == highest_value(dtype);
  return whole ? 0 : clamp.lowest;
}

void saturate(Code& code, Reg value, int shift, DType dtype, CodeRange clamp) {
  const int64_t bits = 8 * byte_size(dtype);
  const bool open_top = clamp.highest == highest_value(dtype);
  if (open_top && clamp.lowest == lowest_value(dtype)) {
    code << ssat(value, bits, value.asr(shift));
  } else if (open_top && clamp.lowest == 0) {
    code << usat(value, bits - 1, value.asr(shift));
  } else {
    // Each end in turn is moved to where a saturation cuts.
    const int64_t raise = highest_value(dtype) - clamp.highest;
    code << usat(value, bits, value.asr(shift));
    code.add(value, clamp.lowest + raise);
    code << ssat(value, bits, value);
    code.add(value, -raise);
  }
}

Rescale::Rescale(const thumb::Filters& filters, Form form, int field_bits)
    : form_(form),
      dtype_(filters.dtype),
      zero_point_(filters.zero_point),
      clamp_(filters.clamp),
      per_tensor_(filters.per_tensor()),
      looks_up_(filters.lookup),
      field_bits_(field_bits),
      lift_((1 << field_bits) / 2) {}

std::optional<Rescale> Rescale::plan(const thumb::Filters& filters, const std::vector<int>& scales,
                                     int field_bits) {
  const bool wide = filters.dtype == DType::Int16;
  int highest_exponent = -31;
  for (const Filter& filter : filters.channels) {
    if (!filter.constant) highest_exponent = std::max(highest_exponent, filter.multiplier.exponent);
  }
  std::optional<Rescale> rescale;
  const auto attempt = [&](Form form, const auto& add) {
    rescale = Rescale(filters, form, field_bits);
    for (size_t c = 0; c < filters.channels.size(); ++c) {
      if (!add(filters.channels[c], scales[c % scales.size()])) return false;
    }
    rescale->fixed_shifts_ |= std::ranges::all_of(rescale->channels_, [&](const Channel& channel) {
      return channel.shift == rescale->channels_[0].shift;
    });
    return true;
  };
  const auto shifted = [&](Form form, int scale) {
    return attempt(form, [&](const Filter& filter, int given) {
      return rescale->add_shifted(filter, given, scale);
    });
  };
  const auto fitted = [&](const Filter& filter, int given) {
    return rescale->add_fitted(filters, filter, given, given - highest_exponent - 1);
  };

  if (!filters.keeps_negatives()) {
    if (!wide && !filters.per_tensor() && attempt(Form::Floor, fitted)) return rescale;
    // Below this scale a rounding constant would fall in the low word.
    const int least = std::max(wide ? 0 : 2, highest_exponent + 2);
    for (const int scale : {std::max(std::ranges::max(scales), least), least}) {
      if (shifted(Form::Floor, scale)) return rescale;
    }
  }
  if (wide) return std::nullopt;
  if (shifted(Form::Signed, 1)) return rescale;
  attempt(Form::Literal, [&](const Filter& filter, int given) {
    rescale->add_literal(filter, given);
    return true;
  });
  return rescale;
}

bool Rescale::add_fitted(const thumb::Filters& filters, const Filter& filter, int given,
                         int shift) {
  if (shift < 0 || shift > 31) return false;
  const auto line = fit_line(filters, filter, {given, shift, origin(), field_bits_});
  if (!line) return false;
  fixed_shifts_ = true;
  lift_ = 0;
  channels_.push_back({(static_cast<uint32_t>(filter.bias) << given) + line->offset, 0,
                       line->multiplier, line->addend, shift});
  return true;
}

bool Rescale::add_shifted(const Filter& filter, int given, int scale) {
  if (filter.constant) {
    // Half a step above the code, so that the signed form's decrement changes nothing.
    channels_.push_back(
        {static_cast<uint32_t>(lift_), scale - given, 0, 2 * (*filter.constant - origin()) + 1, 1});
    return true;
  }
  const Multiplier& factor = filter.multiplier;
  const int shift = scale - factor.exponent - 1;
  if (shift < 1 || shift > 31 || scale > 30 || factor.mantissa < 0) return false;
  if (filter.sums.bound() > (INT32_MAX >> scale)) return false;
  const bool wide = dtype_ == DType::Int16;
  int64_t addend = (2 * int64_t{zero_point_ - origin()} + 1) * (int64_t{1} << (shift - 1));
  // The first rounding. In the signed form `smmlar` does it.
  if (!wide && form_ == Form::Floor && factor.exponent < 0) addend += int64_t{1} << (scale - 2);
  if (std::abs(addend) + (filter.sums.bound() << scale) / 2 + 2 > INT32_MAX) return false;
  channels_.push_back({(static_cast<uint32_t>(filter.bias) << given) + lift_, scale - given,
                       wide ? factor.short_mantissa() << 16 : factor.mantissa,
                       static_cast<int32_t>(addend), shift});
  return true;
}

// The addend's low byte is the left shift, and its sign says that there is a right one.
// A constant channel's code comes from its bias.
void Rescale::add_literal(const Filter& filter, int given) {
  const Multiplier factor = filter.constant ? Multiplier::from(1) : filter.multiplier;
  const int32_t bias = filter.constant ? *filter.constant - zero_point_ : filter.bias;
  channels_.push_back({(static_cast<uint32_t>(bias) << given) + lift_, -given, factor.mantissa,
                       factor.exponent < 0 ? INT32_MIN : factor.exponent,
                       std::max(-factor.exponent, 0)});
}

int64_t Rescale::packed_bytes(int64_t count) const {
  return per_tensor_ ? 0 : 8 * count + (fixed_shifts_ ? 0 : round_up(count, 4));
}

void Rescale::pack(PackedStream& stream, int64_t first, int64_t count) const {
  if (per_tensor_) return;
  const auto channels = std::span(channels_).subspan(first, count);
  for (const Channel& channel : channels) {
    stream.put(channel.multiplier);
    stream.put(channel.addend);
  }
  if (fixed_shifts_) return;
  for (const Channel& channel : channels) stream.put(static_cast<int8_t>(channel.shift));
  stream.align(4);
}

Rescale::Constants Rescale::load(Code& code, Reg stream, int64_t offset, int64_t index,
                                 int64_t count, const Constants& previous) const {
  if (per_tensor_) {
    if (previous.multiplier) return previous;
    const Channel& all = channels_[0];
    return {code.constant(all.multiplier), code.constant(all.addend), {}, all.shift};
  }
  return {code.load(stream[offset + 8 * index]), code.load(stream[offset + 8 * index + 4]),
          fixed_shifts_ ? std::nullopt : std::optional(stream[offset + 8 * count + index]),
          channels_[index].shift};
}

void Rescale::align(Code& code, Reg sum, int64_t index) const {
  const int left = channels_[index].left;
  if (left != 0) code << (left > 0 ? lsl : asr)(sum, sum, std::abs(left));
}

void Rescale::align_fields(Code& code, std::span<const Reg> sums, Reg minus_field) const {
  if (lift_ == 0) return;
  const int left = channels_[0].left;
  const Reg minus = left == 1 ? minus_field : code.constant(-(int64_t{lift_} << left));
  for (const Reg sum : sums) code << add(sum, minus, sum.lsl(left));
}

void Rescale::write_literal(Code& code, Reg sum, const Constants& constants, Reg shift) const {
  const Reg spare = code.fresh();
  code << lsl(sum, sum, constants.addend) << smull(spare, sum, sum, constants.multiplier)
       << adds(spare, spare, 0x40000000) << adc(sum, sum, 0) << cmn(spare, spare)
       << adc(sum, sum, sum) << and_(spare, sum, constants.addend) << sub(sum, sum, spare.lsr(31));
  // A shift of zero leaves the carry as it is.
  code << cmn(sum, 0) << asrs(sum, sum, shift) << adc(sum, sum, 0) << ssat(sum, 16, sum);
  code.add(sum, zero_point_ - origin());
}

void Rescale::finish(Code& code, std::span<const Reg> sums, const Constants& constants) const {
  for (const Reg sum : sums) {
    if (form_ == Form::Floor) code << smmla(sum, sum, constants.multiplier, constants.addend);
    if (form_ != Form::Signed) continue;
    const Reg addend = code.fresh();
    code << add(addend, constants.addend, sum.asr(31))
         << smmlar(sum, sum, constants.multiplier, addend);
  }
  const Reg shift = constants.shift          ? code.load(*constants.shift, ldrb)
                    : form_ == Form::Literal ? code.constant(constants.fixed_shift)
                                             : Reg{};
  const int last_shift = shift ? 0 : constants.fixed_shift;
  for (const Reg sum : sums) {
    if (form_ == Form::Literal) {
      write_literal(code, sum, constants, shift);
    } else if (shift) {
      code << asr(sum, sum, shift);
    }
    if (looks_up_) {
      code << usat(sum, 8, sum.asr(last_shift));
    } else {
      saturate(code, sum, last_shift, dtype_, clamp_);
    }
  }
}

void Rescale::look_up(Code& code, std::span<const Reg> sums, const Mem& table) const {
  if (!looks_up_) return;
  const Reg codes = code.load(table);
  for (const Reg sum : sums) code << ldrb(sum, codes[sum]);
}

}  // namespace thimble::dsp
