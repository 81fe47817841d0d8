#include "compiler/lower/arithmetic/lanes/loop.h"

#include "compiler/lower/arithmetic/lanes/writer.h"

namespace thimble::lanes {

Operand Lanes::plus(Temp result, Operand x, int32_t constant) {
  if (constant == 0) return x;
  compute(Operation::Add, result, x, constant);
  return result;
}

int64_t Lanes::multiply(Temp result, Operand x, int64_t bound, Multiplier factor) {
  constexpr int64_t kCap = int64_t{1} << 30;
  // Past this, every value but zero saturates the output.
  factor.exponent = std::min(factor.exponent, 20);
  if (factor.exponent > 0) {
    bound <<= factor.exponent;
    if (factor.mantissa == kCap && bound <= kCap) {
      compute(Operation::ShiftLeft, result, x, factor.exponent - 1);
      return bound / 2;
    }
    // With room left for a zero point.
    const bool fits = bound < 2 * kCap - (1 << 17);
    compute(fits ? Operation::ShiftLeft : Operation::ShiftLeftCapped, result, x, factor.exponent);
    if (!fits) bound = kCap;
    x = result;
  }
  compute(Operation::MultiplyHigh, result, x, factor.mantissa);
  return (bound * std::abs(factor.mantissa) >> 31) + 1;
}

void Lanes::rescale(Temp result, Operand x, int64_t bound, Multiplier factor) {
  multiply(result, x, bound, factor);
  if (factor.exponent >= 0) return;
  compute(Operation::AddSign, result, result);
  compute(Operation::ShiftRightRounding, result, result, -factor.exponent);
}

void Lanes::finish(int stream, Temp work, Operand x, int64_t bound, Multiplier factor,
                   int32_t zero_point, CodeRange clamp) {
  bound = multiply(work, x, bound, factor);
  int shift = std::max(-factor.exponent, 0);
  // Where the clamp removes every negative value, it does not matter which way their ties go.
  if (shift > 0 && clamp.lowest < zero_point) compute(Operation::AddSign, work, work);
  // One addition rounds and brings the zero point, if there is room for both.
  int64_t offset = (int64_t{zero_point} << shift) + (int64_t{1} << shift >> 1);
  if (shift > 0 && bound + std::abs(offset) >= INT32_MAX) {
    compute(Operation::ShiftRightRounding, work, work, shift);
    shift = 0;
    offset = zero_point;
  }
  plus(work, work, static_cast<int32_t>(offset));
  store(stream, work, shift, clamp);
}

void Lanes::interpolate(Temp x, int table_argument) {
  const Temp index{1};
  const Temp start{2};
  const Temp rise{3};
  compute(Operation::ShiftRight, index, x, 7);
  compute(Operation::LowBits, x, x, 7);
  look_up(start, table_argument, DType::Int16, index);
  compute(Operation::Add, index, index, 1);
  look_up(rise, table_argument, DType::Int16, index);
  compute(Operation::Subtract, rise, rise, start);
  compute(Operation::Multiply, x, x, rise);
  compute(Operation::ShiftRightRounding, x, x, 7);
  compute(Operation::Add, x, x, start);
}

Loop write_loop(InstructionSet set, const LoopShape& shape, const Body& body) {
  return set == InstructionSet::Helium ? write_helium_loop(shape, body)
                                       : write_dsp_loop(shape, body);
}

CodeRange whole_range(DType dtype) {
  return {static_cast<int32_t>(lowest_value(dtype)), static_cast<int32_t>(highest_value(dtype))};
}

}  // namespace thimble::lanes
