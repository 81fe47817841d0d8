#include "compiler/lower/matrix/armv6m/rescale.h"

#include <algorithm>
#include <utility>

namespace thimble::armv6m {
namespace {

// A constant channel is so many times its code, times the inverse.
constexpr int32_t kConstantScale = 8;
// A signed digit times such a sum, plus the carry from the digit below, fits a word.
constexpr int kDigitBits = 11;
constexpr int64_t kMostDigitSum = (1 << 21) - (1 << 12);

// The 16 bits that a 16-bit layer's product drops must lie below the rounding bit.
int32_t wide_left_shift(const Multiplier& factor) { return std::max(factor.exponent + 2, 0); }

}  // namespace

Multiplier Rescale::factor_of(const thumb::Filter& filter) const {
  return filter.constant ? Multiplier::from(1.0 / kConstantScale) : filter.multiplier;
}

// A byte each: the right shift, the left shift, and the shift that leaves of a negative value the 1
// that sends its ties downwards.
int32_t Rescale::shifts_of(const Multiplier& factor) const {
  if (wide_) return std::max(-factor.exponent - 1, 1) | wide_left_shift(factor) << 8;
  if (in_digits_) return -factor.exponent + (keeps_negatives_ ? 0 : 1);
  return factor.exponent < 0 ? -factor.exponent | 31 << 16 : factor.exponent << 8 | 32 << 16;
}

// From the lowest.
std::array<int32_t, 3> Rescale::digits_of(const Multiplier& factor) const {
  int64_t rest = negated_ ? -int64_t{factor.mantissa} : factor.mantissa;
  const auto take = [&] {
    const int64_t above = (rest + (1 << (kDigitBits - 1))) >> kDigitBits;
    return static_cast<int32_t>(std::exchange(rest, above) - (above << kDigitBits));
  };
  return {take(), take(), static_cast<int32_t>(rest)};
}

std::optional<Rescale> Rescale::plan(const thumb::Filters& filters, Sums sums) {
  Rescale rescale;
  rescale.negated_ = sums == Sums::HighNegated;
  rescale.looks_up_ = filters.lookup;
  rescale.wide_ = filters.dtype == DType::Int16;
  if (rescale.wide_ && filters.zero_point != 0) return std::nullopt;
  rescale.zero_point_ = filters.zero_point;
  rescale.clamp_ = filters.clamp;
  rescale.keeps_negatives_ = filters.keeps_negatives();
  for (const thumb::Filter& filter : filters.channels) {
    const Multiplier factor = rescale.factor_of(filter);
    const int32_t left_shift =
        rescale.wide_ ? wide_left_shift(factor) : std::max(factor.exponent, 0);
    if (filter.sums.bound() > (INT32_MAX - (rescale.wide_ ? 0 : 1 << 17)) >> left_shift)
      return std::nullopt;
    rescale.shifts_left_ |= rescale.wide_ ? left_shift > 0 : factor.exponent >= 0;
    // A negative factor turns negative sums into positive values.
    rescale.keeps_negatives_ |= factor.mantissa < 0;
  }
  rescale.in_digits_ = sums != Sums::InR0 && !rescale.wide_ && !rescale.shifts_left_ &&
                       filters.bound() <= kMostDigitSum;
  if (filters.per_tensor()) rescale.shared_ = filters.channels[0].multiplier;
  return rescale;
}

int32_t Rescale::bias(const thumb::Filter& filter) const {
  return filter.constant ? kConstantScale * (*filter.constant - zero_point_) : filter.bias;
}

void Rescale::pack(PackedStream& stream, const thumb::Filter& filter) const {
  if (shared_) return;
  if (in_digits_) {
    const auto [low, middle, high] = digits_of(factor_of(filter));
    for (const int32_t half : {low, middle, shifts_of(factor_of(filter)), high})
      stream.put(static_cast<int16_t>(half));
    return;
  }
  stream.put(wide_ ? factor_of(filter).short_mantissa() : factor_of(filter).mantissa);
  stream.put(shifts_of(factor_of(filter)));
}

void Rescale::load(Code& code, Reg stream) const {
  if (wide_) {
    if (shared_) code.set(r3, shared_->short_mantissa());
    if (shared_) code.set(r5, shifts_of(*shared_));
    if (!shared_) code << ldm(stream, {r3, r5});
    return load_clamp(code, clamp_);
  }
  if (in_digits_ && shared_) {
    const auto [low, middle, high] = digits_of(*shared_);
    for (const auto& [to, value] : {std::pair(r2, low), {r4, middle}, {r3, high}})
      code.set(to, value);
    code.set(r5, shifts_of(*shared_));
  } else if (in_digits_) {
    code << ldm(stream, {r4, r5}) << sxth(r2, r4) << asrs(r4, r4, 16) << asrs(r3, r5, 16);
  } else if (shared_) {
    const int64_t low = static_cast<int16_t>(shared_->mantissa);
    code.set(r3, (shared_->mantissa - low) >> 16);
    code.set(r4, low);
    code.set(r5, shifts_left_ ? shifts_of(*shared_) : -shared_->exponent);
  } else {
    // mantissa = r3 * 2^16 + r4, with r4 signed
    code << ldm(stream, {r3, r5}) << sxth(r4, r3) << subs(r3, r3, r4) << lsrs(r3, r3, 16);
  }
  code.set(r6, zero_point_ - clamp_.lowest);
}

void Rescale::load_clamp(Code& code, CodeRange clamp) {
  code.set(r4, clamp.highest - clamp.lowest);
  code.set(r6, -clamp.lowest);
}

void Rescale::round_and_clamp(Code& code) {
  code << adcs(r0, r0, r6) << cmp(r0, r4);
  // Out of range, the sign chooses between 0 and the width.
  code.skip_if(ls, 0.8, [&] { code << asrs(r1, r0, 31) << movs(r0, r4) << bics(r0, r0, r1); });
  code << subs(r0, r0, r6);
}

void Rescale::multiply_halves(Code& code, Reg sum, Label lowest) const {
  if (sum != r0) code << mov(r0, sum);
  if (negated_) code << rsbs(r0, r0, 0);
  if (!keeps_negatives_) {
    if (!negated_) code << cmp(r0, 0);
    code.jump(le, lowest, 0.5);
  }
  if (shifts_left_) code << lsrs(r1, r5, 8) << lsls(r0, r0, r1);
  // The four products of signed halves. Each shift's carry is the rounding that the next sum adds.
  code << sxth(r1, r0) << subs(r0, r0, r1) << asrs(r0, r0, 16);
  code << movs(r2, r4) << muls(r2, r1, r2) << asrs(r2, r2, 16) << muls(r1, r3, r1)
       << adds(r1, r1, r2);
  code << movs(r2, r4) << muls(r2, r0, r2) << adds(r1, r1, r2);
  code << muls(r0, r3, r0) << asrs(r1, r1, 15) << adcs(r0, r0, r0) << adds(r0, r0, r1);
  if (shifts_left_) {
    code << lsrs(r1, r5, 16) << movs(r2, r0) << lsrs(r2, r2, r1) << subs(r0, r0, r2);
    code << adds(r0, r0, 0);  // a shift of zero leaves the carry as it is
  } else if (keeps_negatives_) {
    code << asrs(r1, r0, 31) << adds(r0, r0, r1);
  }
}

void Rescale::multiply_digits(Code& code, Reg sum, Label lowest) const {
  code << mov(r1, sum);
  if (!keeps_negatives_) {
    code << cmp(r1, 0);
    code.jump(negated_ ? ge : le, lowest, 0.5);
  }
  code << muls(r1, r2, r1) << asrs(r1, r1, kDigitBits) << mov(r0, sum) << muls(r0, r4, r0)
       << adds(r1, r1, r0) << asrs(r1, r1, kDigitBits) << mov(r0, sum) << muls(r0, r3, r0)
       << adds(r0, r0, r1);
  // The first rounding. Where no negative value survives, its last shift joins the second's.
  constexpr int kRest = 31 - 2 * kDigitBits;
  if (keeps_negatives_) {
    code << asrs(r1, r0, 31) << asrs(r0, r0, kRest) << adcs(r0, r0, r1);
  } else {
    code << asrs(r0, r0, kRest - 1) << adds(r0, r0, 1);
  }
}

void Rescale::finish(Code& code, Reg sum, const Mem& table) const {
  if (wide_) {
    THIMBLE_ASSERT(!negated_);
    if (sum != r0) code << mov(r0, sum);
    if (shifts_left_) code << lsrs(r1, r5, 8) << lsls(r0, r0, r1);
    code << uxth(r1, r0) << muls(r1, r3, r1) << asrs(r1, r1, 16) << asrs(r0, r0, 16)
         << muls(r0, r3, r0) << adds(r0, r0, r1) << asrs(r0, r0, r5);
    return round_and_clamp(code);
  }
  const Label lowest = code.label();
  const Label done = code.label();
  in_digits_ ? multiply_digits(code, sum, lowest) : multiply_halves(code, sum, lowest);
  code << asrs(r0, r0, r5) << adcs(r0, r0, r6) << cmp(r0, clamp_.highest - clamp_.lowest);
  code.jump(ls, done, 1);
  code.jump(lt, lowest);
  code << movs(r0, clamp_.highest - clamp_.lowest);
  code.jump(always, done);
  code.place(lowest);
  code << movs(r0, 0);
  code.place(done);
  code.add(r0, clamp_.lowest - (looks_up_ ? INT8_MIN : 0));
  if (looks_up_) code << ldr(r1, table) << ldrb(r0, r1[r0]);
}

void Rescale::finish_all(Code& code, std::span<const Reg> sums, int64_t step,
                         const Mem& table) const {
  const int64_t bytes = wide_ ? 2 : 1;
  int64_t offset = 0;
  for (const Reg sum : sums) {
    finish(code, sum, table);
    if (offset > 31 * bytes) code.add(r7, std::exchange(offset, 0), r1);
    code << store_sized(bytes)(r0, r7[std::exchange(offset, offset + step)]);
  }
}

}  // namespace thimble::armv6m
