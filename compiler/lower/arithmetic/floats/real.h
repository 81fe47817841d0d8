#pragma once

// Arithmetic and elementary functions on lanes of floats, for Helium with a floating-point unit.
// As in device/scalar/float_math.h, results are good to a few parts in a million and NaN stays NaN,
// but the unit takes subnormal numbers for zero.

#include <bit>
#include <limits>

#include "compiler/lower/arithmetic/families.h"

namespace thimble::arithmetic {

struct Real {
  Lane bits;

  // NOLINTNEXTLINE(google-explicit-constructor): formulas read best without casts
  Real(float constant) : bits(std::bit_cast<int32_t>(constant)) {}
  explicit Real(Lane lane) : bits(lane) {}
};

// Steps are written in the order of the calls, so no two arguments of one call may both make steps.
struct Reals {
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  Lanes& code;

  Real load(int stream, int64_t offset = 0) { return Real(code.load(stream, offset)); }
  void store(int stream, Real x, int64_t offset = 0) { code.store(stream, x.bits, offset); }
  Real total(lanes::Total kind, Real x) { return Real(code.float_total(kind, x.bits)); }
  Real of_integer(Lane x) { return Real(code.in_float(ToFloat, x)); }

  Real add(Real x, Real y) { return Real(code.in_float(Add, x.bits, y.bits)); }
  Real subtract(Real x, Real y) { return Real(code.in_float(Subtract, x.bits, y.bits)); }
  Real multiply(Real x, Real y) {
    return y.bits == Real(1).bits ? x : Real(code.in_float(Multiply, x.bits, y.bits));
  }
  // x * y + z, rounded once.
  Real affine(Real x, Real y, Real z) {
    return Real(code.in_float(Affine, x.bits, y.bits, z.bits));
  }
  Real negative(Real x) { return Real(code(Add, x.bits, INT32_MIN)); }
  Real abs(Real x) { return Real(code(LowBits, x.bits, 31)); }

  Real if_above(Real x, Real y, Real then, Real otherwise) {
    return Real(code.in_float(Select, x.bits, y.bits, then.bits, otherwise.bits));
  }
  // If either is NaN, these give x.
  Real min(Real x, Real y) { return if_above(x, y, y, x); }
  Real max(Real x, Real y) { return if_above(y, x, y, x); }
  Real clamp(Real x, Clamp range) {
    if (range.min != -kInfinity) x = max(x, range.min);
    return range.max != kInfinity ? min(x, range.max) : x;
  }

  // Of a magnitude from 2^-125 to 2^125.
  Real reciprocal(Real x);
  Real rsqrt(Real x);
  Real sqrt(Real x);
  Real exp(Real x);
  // Cheaper, for an x below 89.
  Real exp_below_overflow(Real x);
  Real expm1(Real x);
  Real log(Real x);
  Real sigmoid(Real x);
  Real tanh(Real x);
  Real erf(Real x);
};

}  // namespace thimble::arithmetic
