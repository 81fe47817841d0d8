#include "compiler/lower/arithmetic/lanes/rewrite.h"

#include <bit>

namespace thimble::lanes {
namespace {

using enum Operation;

Bounds product_of(Bounds x, Bounds y) {
  const auto [lowest, highest] = std::minmax(
      {x.lowest * y.lowest, x.lowest * y.highest, x.highest * y.lowest, x.highest * y.highest});
  return {lowest, highest};
}
Bounds plus(Bounds x, Bounds y) { return {x.lowest + y.lowest, x.highest + y.highest}; }
Bounds shifted_down(Bounds x, int64_t shift, bool rounds = false) {
  const int64_t half = rounds ? int64_t{1} << shift >> 1 : 0;
  return {(x.lowest + half) >> shift, (x.highest + half) >> shift};
}
Bounds as_unsigned(Bounds x) {
  constexpr int64_t kWord = int64_t{1} << 32;
  return x.lowest >= 0 ? x : x.highest < 0 ? plus(x, {kWord, kWord}) : Bounds{0, kWord - 1};
}

// As if nothing wrapped.
Bounds unwrapped_bounds(Operation operation, Bounds x, Bounds y, Bounds z) {
  const bool fixed_shift = y.lowest == y.highest && y.lowest >= 0 && y.lowest < 32;
  const bool single = x.lowest == x.highest;
  const auto shifted = [&](Bounds from, bool rounds) {
    return fixed_shift
               ? shifted_down(from, y.lowest, rounds)
               : Bounds{std::min<int64_t>(from.lowest, 0), std::max<int64_t>(from.highest, 0)};
  };
  // clang-format off
  switch (operation) {
    case Add: return plus(x, y);
    case Subtract: return plus(x, {-y.highest, -y.lowest});
    case Multiply: return product_of(x, y);
    case MultiplyLow: return {0, 1 << 30};
    case MultiplyHigh: return shifted_down(product_of(x, y), 31, true);
    case AddProduct: return plus(x, product_of(y, z));
    case Affine: return plus(product_of(x, y), z);
    case TopAdd:
    case RoundedTopAdd: return plus(shifted_down(product_of(x, y), 32, operation != TopAdd), z);
    case UnsignedTop: return y.lowest >= 0 ? Bounds{0, y.highest} : Bounds{};
    case Minimum: return {std::min(x.lowest, y.lowest), std::min(x.highest, y.highest)};
    case Maximum: return {std::max(x.lowest, y.lowest), std::max(x.highest, y.highest)};
    case WithSignOf: return {-x.magnitude(), x.magnitude()};
    case ShiftLeft: return fixed_shift ? Bounds{x.lowest << y.lowest, x.highest << y.lowest} : Bounds{};
    case ShiftRight: return shifted(x, false);
    case ShiftRightUnsigned: return shifted(as_unsigned(x), false);
    case ShiftRightRounding: return plus(shifted(x, true), z);
    case ShiftRightRoundingUnsigned: return plus(shifted(as_unsigned(x), true), z);
    case LowBits: {
      const int64_t mask = (int64_t{1} << y.lowest) - 1;
      return single ? Bounds{x.lowest & mask, x.lowest & mask} : Bounds{0, mask};
    }
    case LowHalf: {
      const auto half = static_cast<int16_t>(x.lowest);
      return single ? Bounds{half, half} : Bounds{INT16_MIN, INT16_MAX};
    }
    case AddSign: return {x.lowest - (x.lowest < 0 ? 1 : 0), x.highest};
    case Absolute: return {0, x.magnitude()};
    case Saturate16: return {INT16_MIN, INT16_MAX};
    case LeadingZeros:
    case LeadingSigns: return {0, 32};
    default: return {};
  }
  // clang-format on
}

// x - y, where x is a constant and y is a sum or a difference that has another.
std::optional<Lane> constants_merged(Lanes& code, Lane x, Lane y) {
  if (!x.is_constant() || !y.is_computed() || code.steps()[y.value].is_float) return std::nullopt;
  const Operation inner = code.steps()[y.value].operation;
  const auto [left, right, z, w] = code.steps()[y.value].operands;
  if (inner == Add && right.is_constant()) return code(Subtract, code(Subtract, x, right), left);
  if (inner == Subtract && left.is_constant()) return code(Add, right, code(Subtract, x, left));
  return std::nullopt;
}

std::optional<Lane> simplified(Lanes& code, Operation operation, Lane x, Lane y, Lane z) {
  const Bounds left = code.bounds(x);
  const Bounds right = code.bounds(y);
  const auto only_if = [](bool holds, Lane result) {
    return holds ? std::optional(result) : std::nullopt;
  };
  // clang-format off
  switch (operation) {
    case Add: return only_if(y == 0, x);
    case Subtract:
      if (!y.is_constant()) return constants_merged(code, x, y);
      return code(Add, x, static_cast<int32_t>(-int64_t{y.value}));
    case Multiply: return only_if(y == 1, x);
    case AddProduct: return code(Affine, y, z, x);
    case Affine: {
      if (z == 0) return code(Multiply, x, y);
      // The product alone may leave the loop.
      if (y != 1 && code.ready_at(x) >= code.ready_at(z)) return std::nullopt;
      return code(Add, code(Multiply, x, y), z);
    }
    case Minimum: return only_if(left.highest <= right.lowest, x);
    case Maximum: return only_if(left.lowest >= right.highest, x);
    case WithSignOf: return only_if(right.lowest >= 0, x);
    case ShiftLeftCapped:
    case ShiftLeftSaturating:
      if (left.magnitude() << y.value >= 1 << 30) return only_if(y == 0, x);
      return code(ShiftLeft, x, y);
    case ShiftLeft:
    case ShiftRight:
    case ShiftRightUnsigned: return only_if(y == 0, x);
    case ShiftRightRounding:
    case ShiftRightRoundingUnsigned: return y == 0 ? std::optional(code(Add, x, z)) : std::nullopt;
    case HighHalf: return code(ShiftRightUnsigned, x, 16);
    case AddSign:
    case Absolute: return only_if(left.lowest >= 0, x);
    case PositivePart: return code(Maximum, x, 0);
    case NegativePart: return code(Minimum, x, 0);
    case Saturate16: return only_if(left.lowest >= INT16_MIN && left.highest <= INT16_MAX, x);
    default: return std::nullopt;
  }
  // clang-format on
}

std::optional<Lane> for_helium(Lanes& code, Operation operation, Lane x, Lane y, Lane z) {
  const bool adds = operation == TopAdd || operation == RoundedTopAdd ||
                    operation == ShiftRightRounding || operation == ShiftRightRoundingUnsigned;
  if (adds && z != 0) return code(Add, code(operation, x, y), z);
  if (operation == Affine && (!code.varies(x) || (code.varies(y) && code.varies(z))))
    return code(Add, code(Multiply, x, y), z);
  if (operation == ShiftLeftCapped)
    return code(ShiftRight, code(ShiftLeftSaturating, x, y.value + 1), 1);
  return std::nullopt;
}

std::optional<Lane> for_dsp(Lanes& code, Operation operation, Lane x, Lane y) {
  const Bounds factor = code.bounds(y);
  if (operation == MultiplyHigh) {
    // `smmlar` divides by 2^32, so the factor is doubled. Where that wraps, x * 2^32 is missing.
    const auto doubled = [&](Lane added) {
      return code(RoundedTopAdd, x, code(ShiftLeft, y, 1), added);
    };
    if (factor.lowest >= 1 << 30) return doubled(x);
    if (factor.highest < -(1 << 30)) return code(Subtract, doubled(0), x);
    if (factor.lowest >= -(1 << 30) && factor.highest < 1 << 30) return doubled(0);
    if (code.bounds(x).magnitude() < 1 << 30) return code(RoundedTopAdd, code(ShiftLeft, x, 1), y);
  }
  if (operation == Absolute) return code(WithSignOf, x, x);
  return std::nullopt;
}

// Products of two words, from those of their halves.
class ByHalves {
 public:
  explicit ByHalves(Lanes& code) : code_(code) {}

  // x * y / 2^bits, rounded down or with ties upward, for 31 or 32 bits.
  Lane top(Lane x, Lane y, int bits, bool rounds) {
    Lanes& code = code_;
    const Operation down = rounds ? ShiftRightRounding : ShiftRight;
    if (const int shift = take_shift(x, bits - 16); code.bounds(x).magnitude() <= UINT16_MAX) {
      const auto [high, low] = signed_halves(y);
      const Lane small = code(Multiply, x, low);
      if (shift == bits - 16) return code(Add, code(down, small, 16), code(Multiply, x, high));
      const Lane carried = code(ShiftRight, small, 16);
      return code(down, code(Add, carried, code(Multiply, x, high)), bits - 16 - shift);
    }
    const bool positive = code.bounds(x).lowest >= 0 && code.bounds(y).lowest >= 0;
    const auto [y_high, y_low] = positive ? unsigned_halves(y) : signed_halves(y);
    const auto [x_high, x_low] = positive ? unsigned_halves(x) : signed_halves(x);
    Lane middle =
        code(positive ? ShiftRightUnsigned : ShiftRight, code(Multiply, x_low, y_low), 16);
    middle = code(Add, middle, code(Multiply, x_low, y_high));
    middle = code(Add, middle, code(Multiply, x_high, y_low));
    const Lane whole = code(Multiply, x_high, code(ShiftLeft, y_high, 32 - bits));
    if (rounds) return code(positive ? ShiftRightRoundingUnsigned : down, middle, bits - 16, whole);
    return code(Add, code(positive ? ShiftRightUnsigned : down, middle, bits - 16), whole);
  }

  Lane unsigned_top(Lane x, Lane y) {
    Lanes& code = code_;
    const auto [y_high, y_low] = unsigned_halves(y);
    const auto [x_high, x_low] = unsigned_halves(x);
    Lane first = code(HighHalf, code(Multiply, x_low, y_low));
    first = code(Add, first, code(Multiply, x_high, y_low));
    const Lane cross = code(Multiply, x_low, y_high);
    const Lane second = code(HighHalf, code(Add, cross, code(LowBits, first, 16)));
    const Lane carried = code(Add, second, code(HighHalf, first));
    return code(Add, carried, code(Multiply, x_high, y_high));
  }

 private:
  // If x is a short value shifted left, by up to `most`, leaves that value in it.
  int take_shift(Lane& x, int most) {
    if (!x.is_computed()) return 0;
    const Step step = code_.steps()[x.value];
    const auto [value, by, z, w] = step.operands;
    if (step.operation != ShiftLeft || !by.is_constant()) return 0;
    const int taken = std::min(by.value, most);
    const int64_t shifted = code_.bounds(value).magnitude() << by.value;
    if (shifted > INT32_MAX || shifted >> taken > UINT16_MAX) return 0;
    x = code_(ShiftLeft, value, by.value - taken);
    return taken;
  }

  std::array<Lane, 2> signed_halves(Lane x) {
    const Lane low = code_(LowHalf, x);
    return {code_(ShiftRightRounding, x, 16), low};
  }
  std::array<Lane, 2> unsigned_halves(Lane x) {
    const Lane low = code_(LowBits, x, 16);
    return {code_(HighHalf, x), low};
  }

  Lanes& code_;
};

Lane leading_zeros_by_halving(Lanes& code, Lane x) {
  Lane zeros = 0;
  for (int step = 16; step > 0; step /= 2) {
    const Lane found = code.if_at_least(code(ShiftRightUnsigned, x, 32 - step), 1, 0, step);
    zeros = code(Add, zeros, found);
    x = code(ShiftLeft, x, found);
  }
  return zeros;
}

std::optional<Lane> for_armv6m(Lanes& code, Operation operation, Lane x, Lane y, Lane z) {
  const auto clamped = [&](int32_t highest) {
    return code(Minimum, code(Maximum, x, -highest - 1), highest);
  };
  // clang-format off
  switch (operation) {
    case MultiplyLow: {
      const Lane low = code(LowBits, x, 16);
      return code(Multiply, low, code(LowBits, y, 16));
    }
    case MultiplyHigh: return ByHalves(code).top(x, y, 31, true);
    case Affine: return code(Add, code(Multiply, x, y), z);
    case TopAdd:
    case RoundedTopAdd: return code(Add, ByHalves(code).top(x, y, 32, operation != TopAdd), z);
    case UnsignedTop: return ByHalves(code).unsigned_top(x, y);
    case ShiftLeftCapped: return code(ShiftLeft, clamped(INT32_MAX >> (y.value + 1)), y);
    case ShiftLeftSaturating: {
      const int32_t highest = INT32_MAX >> y.value;
      return code.if_at_least(highest, x, code(ShiftLeft, clamped(highest), y), INT32_MAX);
    }
    case AddSign: return code(Add, x, code(ShiftRight, x, 31));
    case Absolute: return code(WithSignOf, x, x);
    case Saturate16: return clamped(INT16_MAX);
    case LeadingZeros: return leading_zeros_by_halving(code, x);
    case LeadingSigns: {
      const Lane magnitude = code(Absolute, code(Subtract, x, code(ShiftRight, x, 31)));
      return code(LeadingZeros, code(Add, code(ShiftLeft, magnitude, 1), 1));
    }
    default: return std::nullopt;
  }
  // clang-format on
}

}  // namespace

Bounds bounds_of(Operation operation, Bounds x, Bounds y, Bounds z) {
  const Bounds exact = unwrapped_bounds(operation, x, y, z);
  if (exact.lowest == exact.highest)
    return {static_cast<int32_t>(exact.lowest), static_cast<int32_t>(exact.lowest)};
  return exact.lowest >= INT32_MIN && exact.highest <= INT32_MAX ? exact : Bounds{};
}

std::optional<Lane> rewritten(Lanes& code, InstructionSet set, Operation operation, Lane x, Lane y,
                              Lane z) {
  if (const std::optional<Lane> simpler = simplified(code, operation, x, y, z)) return simpler;
  // Helium has a unit for each of the two, so there the body's choice stands.
  const auto factor = static_cast<uint32_t>(y.is_constant() ? y.value : 0);
  if (set != InstructionSet::Helium && operation == Multiply && std::has_single_bit(factor))
    return code(ShiftLeft, x, std::countr_zero(factor));
  return set == InstructionSet::Helium ? for_helium(code, operation, x, y, z)
         : set == InstructionSet::Dsp  ? for_dsp(code, operation, x, y)
                                       : for_armv6m(code, operation, x, y, z);
}

}  // namespace thimble::lanes
