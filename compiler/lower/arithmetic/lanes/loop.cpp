#include "compiler/lower/arithmetic/lanes/loop.h"

#include <bit>

#include "compiler/lower/arithmetic/lanes/rewrite.h"

namespace thimble::lanes {

using enum Operation;

namespace {

Bounds bounds_of_type(DType dtype) {
  if (dtype == DType::Float32) return {};
  return dtype == DType::Bool ? Bounds{0, UINT8_MAX}
                              : Bounds{lowest_value(dtype), highest_value(dtype)};
}

bool commutes(Operation operation) {
  return operation <= Maximum && operation != Subtract && operation != AddProduct;
}

}  // namespace

Lanes::Lanes(const LoopShape& shape, InstructionSet set, bool across)
    : shape_(shape),
      set_(set),
      across_(across),
      bits_(across || shape.stride != 1 || set == InstructionSet::Armv6M ? 32 : shape.lane_bits) {}

Lane Lanes::append(Step step) {
  for (const Lane operand : step.operands) {
    step.stage = std::max(step.stage, ready_at(operand));
    step.varies |= varies(operand);
  }
  const bool is_pure = step.stream < 0;
  for (int32_t i = 0; is_pure && i < std::ssize(steps_); ++i) {
    const Step& known = steps_[i];
    if (known.operation == step.operation && known.operands == step.operands &&
        known.dtype == step.dtype && known.is_float == step.is_float)
      return {Lane::Kind::Computed, i};
  }
  steps_.push_back(step);
  return {Lane::Kind::Computed, static_cast<int32_t>(steps_.size() - 1)};
}

Bounds Lanes::bounds(Lane x) const {
  return x.is_computed()   ? steps_[x.value].bounds
         : x.is_constant() ? Bounds{x.value, x.value}
                           : Bounds{};
}

Lane Lanes::within(Lane x, Bounds promised) {
  if (!x.is_computed()) return x;
  Bounds& known = steps_[x.value].bounds;
  known = {std::max(known.lowest, promised.lowest), std::min(known.highest, promised.highest)};
  return x;
}

Lane Lanes::load(int stream, int64_t offset) {
  const Stream& from = shape_.streams.at(stream);
  const bool starts_anywhere = std::ranges::any_of(
      steps_, [&](const Step& step) { return step.operation == StartAt && step.stream == stream; });
  return append({.operation = Load,
                 .stream = stream,
                 .offset = offset,
                 .stage = from.steps ? Stage::Element : Stage::Run,
                 .varies = across_ ? from.run_stride != 0 || starts_anywhere : from.steps,
                 .bounds = bounds_of_type(from.dtype)});
}

void Lanes::store(int stream, Lane x, int64_t offset) {
  const bool steps = shape_.streams.at(stream).steps;
  THIMBLE_ASSERT(ready_at(x) != (steps ? Stage::End : Stage::Element));
  append({.operation = Store,
          .operands = {x, 0, 0, 0},
          .stream = stream,
          .offset = offset,
          .stage = steps ? Stage::Element : Stage::Run,
          .varies = across_ || steps});
}

void Lanes::clamp_and_store(int stream, Lane x, CodeRange clamp, int shift) {
  Lanes& code = *this;
  const DType dtype = shape_.streams.at(stream).dtype;
  const CodeRange whole = whole_range(dtype);
  const Bounds reach = bounds_of(ShiftRight, bounds(x), bounds(shift), {});
  const bool too_low = reach.lowest < whole.lowest && clamp.lowest == whole.lowest;
  const bool too_high = reach.highest > whole.highest && clamp.highest == whole.highest;
  const bool in_vectors = set_ == InstructionSet::Helium && varies(x);
  // `ssat` is one instruction, but a vector narrows in one for each halving.
  const bool narrows = in_vectors ? too_low && too_high && bits_ == 32
                                  : set_ != InstructionSet::Armv6M && (too_low || too_high);
  if (narrows) {
    x = append({.operation = Narrow,
                .operands = {x, shift, 0, 0},
                .dtype = dtype,
                .bounds = bounds_of_type(dtype)});
  } else {
    x = code(ShiftRight, x, shift);
  }
  store(stream, code(Minimum, code(Maximum, x, clamp.lowest), clamp.highest));
}

void Lanes::start_at(int stream, Lane elements) {
  const auto size = static_cast<uint64_t>(byte_size(shape_.streams.at(stream).dtype));
  const Lane bytes = (*this)(ShiftLeft, elements, std::countr_zero(size));
  THIMBLE_ASSERT(ready_at(bytes) == Stage::Run && shape_.streams[stream].run_stride == 0);
  append({.operation = StartAt, .operands = {bytes, 0, 0, 0}, .stream = stream});
}

Lane Lanes::look_up(int table_argument, DType dtype, Lane index, Lane bias) {
  Lanes& code = *this;
  const int scale = std::countr_zero(static_cast<uint64_t>(byte_size(dtype)));
  Lane table = argument(table_argument);
  if (varies(bias)) {
    index = code(Add, index, bias);
  } else {
    table = code(Add, table, code(ShiftLeft, bias, scale));
  }
  if (set_ == InstructionSet::Armv6M) index = code(ShiftLeft, index, scale);
  return append({.operation = LookUp,
                 .operands = {index, table, 0, 0},
                 .dtype = dtype,
                 .bounds = bounds_of_type(dtype)});
}

Lane Lanes::position() {
  THIMBLE_ASSERT(bits_ == 32 && shape_.length != 0);
  return append({.operation = Position,
                 .stage = Stage::Element,
                 .varies = !across_,
                 .bounds = {0, shape_.length - 1}});
}

Lane Lanes::append_total(Operation operation, Lane x, int shift) {
  const Lane result =
      append({.operation = operation, .operands = {x, shift, 0, 0}, .stage = Stage::Element});
  steps_[result.value].varies = across_;
  return result;
}

Lane Lanes::total(Total total, Lane x, int shift) {
  if (total != Total::Sum)
    return within(append_total(total == Total::Least ? Least : Greatest, x), bounds(x));
  const Bounds term = bounds_of(ShiftRightRounding, bounds(x), bounds(shift), bounds(0));
  const Lane sum = set_ == InstructionSet::Helium
                       ? append_total(Sum, (*this)(ShiftRightRounding, x, shift))
                       : append_total(Sum, x, shift);
  if (shape_.length == 0) return sum;
  return within(sum, bounds_of(Multiply, term, {shape_.length, shape_.length}, {}));
}

std::array<Lane, 2> Lanes::squares(Lane x) {
  Lanes& code = *this;
  const bool of_bytes = bounds(x).magnitude() <= UINT8_MAX;
  if (bits_ < 32) {
    const Lane low = append_total(Squares, x);
    return {low, of_bytes ? 0 : append({.operation = SquaresHigh, .operands = {low, 0, 0, 0}})};
  }
  const Lane square = code(Multiply, x, x);
  const Lane low = total(Total::Sum, square);
  if (of_bytes) return {low, 0};
  // The sum of the high halves tells how often the low word has wrapped.
  const Lane highs = total(Total::Sum, code(HighHalf, square));
  const Lane lows = code(Subtract, low, code(ShiftLeft, highs, 16));
  return {low, code(HighHalf, code(Add, highs, code(HighHalf, lows)))};
}

Lane Lanes::operator()(Operation operation, Lane x, Lane y, Lane z) {
  const auto pace = [&](Lane lane) {
    return std::tuple(varies(lane), ready_at(lane), !lane.is_constant());
  };
  if (commutes(operation) && pace(x) < pace(y)) std::swap(x, y);
  const Bounds result = bounds_of(operation, bounds(x), bounds(y), bounds(z));
  if (result.lowest == result.highest) return static_cast<int32_t>(result.lowest);
  // With Helium, what all lanes share is computed in core registers.
  const bool in_vectors = set_ == InstructionSet::Helium && (varies(x) || varies(y) || varies(z));
  const InstructionSet set = in_vectors ? set_ : std::min(set_, InstructionSet::Dsp);
  if (const std::optional<Lane> other = rewritten(*this, set, operation, x, y, z))
    return within(*other, result);
  // A vector shifts to the right by a negative count.
  const bool shifts_right = operation >= ShiftRight && operation <= ShiftRightRoundingUnsigned;
  if (in_vectors && shifts_right && !y.is_constant()) y = (*this)(Subtract, 0, y);
  return append({.operation = operation, .operands = {x, y, z, 0}, .bounds = result});
}

Lane Lanes::if_at_least(Lane x, Lane y, Lane then, Lane otherwise) {
  if (bounds(x).lowest >= bounds(y).highest || then == otherwise) return then;
  if (bounds(x).highest < bounds(y).lowest) return otherwise;
  return append({.operation = Select,
                 .operands = {x, y, then, otherwise},
                 .bounds = {std::min(bounds(then).lowest, bounds(otherwise).lowest),
                            std::max(bounds(then).highest, bounds(otherwise).highest)}});
}

Lane Lanes::in_float(Operation operation, Lane x, Lane y, Lane z, Lane w) {
  if (commutes(operation) && !varies(x)) std::swap(x, y);
  // No core register computes in float.
  return append(
      {.operation = operation, .operands = {x, y, z, w}, .varies = true, .is_float = true});
}

Lane Lanes::float_total(Total total, Lane x) {
  const Lane result = append_total(total == Total::Sum     ? Sum
                                   : total == Total::Least ? Least
                                                           : Greatest,
                                   x);
  steps_[result.value].is_float = true;
  return result;
}

Lane Lanes::multiply(Lane x, int64_t& bound, Multiplier factor) {
  constexpr int64_t kCap = int64_t{1} << 30;
  if (bound < INT32_MAX) x = within(x, {-bound, bound});
  // Past this, every value but zero saturates the output.
  const int shift = std::min(factor.exponent, 20);
  if (shift > 0) {
    bound <<= shift;
    if (factor.mantissa == kCap && bound <= kCap) {
      bound /= 2;
      return (*this)(ShiftLeft, x, shift - 1);
    }
    // With room left for a zero point.
    const bool fits = bound < 2 * kCap - (1 << 17);
    x = (*this)(fits ? ShiftLeft : ShiftLeftCapped, x, shift);
    if (!fits) bound = kCap;
  }
  bound = (bound * std::abs(factor.mantissa) >> 31) + 1;
  return (*this)(MultiplyHigh, x, factor.mantissa);
}

Lane Lanes::divide(Lane x, int shift) {
  return shift <= 0 ? x : (*this)(ShiftRightRounding, (*this)(AddSign, x), shift);
}

Lane Lanes::rescale(Lane x, int64_t bound, Multiplier factor) {
  return divide(multiply(x, bound, factor), -factor.exponent);
}

void Lanes::finish(int stream, Lane x, int64_t bound, Multiplier factor, int32_t zero_point,
                   CodeRange clamp) {
  Lanes& code = *this;
  x = multiply(x, bound, factor);
  const int shift = std::max(-factor.exponent, 0);
  // Where the clamp removes every negative value, it does not matter which way their ties go.
  if (shift > 0 && clamp.lowest < zero_point) x = code(AddSign, x);
  // One addition rounds and brings the zero point, if there is room for both.
  const int64_t offset = (int64_t{zero_point} << shift) + (int64_t{1} << shift >> 1);
  if (bound + std::abs(offset) < INT32_MAX)
    return clamp_and_store(stream, code(Add, x, static_cast<int32_t>(offset)), clamp, shift);
  clamp_and_store(stream, code(ShiftRightRounding, x, shift, zero_point), clamp);
}

Lane Lanes::interpolate(Lane x, int table_argument, int32_t first) {
  Lanes& code = *this;
  const Lane index = code(ShiftRight, x, 7);
  const Lane fraction = code(LowBits, x, 7);
  const Lane start = look_up(table_argument, DType::Int16, index, first);
  const Lane end = look_up(table_argument, DType::Int16, index, first + 1);
  const Lane gained = code(Multiply, fraction, code(Subtract, end, start));
  return within(code(ShiftRightRounding, gained, 7, start), bounds(start));
}

}  // namespace thimble::lanes
