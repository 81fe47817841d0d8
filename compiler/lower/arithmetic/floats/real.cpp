#include "compiler/lower/arithmetic/floats/real.h"

#include <numbers>

namespace thimble::arithmetic {
namespace {

constexpr float kLog2 = std::numbers::ln2_v<float>;
// At these, an exponential is 0 and infinite.
constexpr float kLeastExponent = -87.5F, kGreatestExponent = 89.5F;

// The coefficients start with that of the highest power.
Real polynomial(Reals& f, Real x, const std::vector<float>& coefficients) {
  Real sum = coefficients.front();
  for (size_t i = 1; i < coefficients.size(); ++i) sum = f.affine(sum, x, coefficients[i]);
  return sum;
}

// exp(x) = (2 + rest * slope) * scale, for an x between the two exponents above.
struct Exponential {
  Real rest, slope, scale;

  Real value(Reals& f) const { return f.multiply(f.affine(slope, rest, 2), scale); }
};

Exponential exponential(Reals& f, Real x) {
  // The addition rounds to a whole number n, and leaves the exponent of 2^(n - 1) in the low bits.
  constexpr float kRounder = 0x1.8p23F + 126;
  const Real rounded = f.affine(x, std::numbers::log2e_v<float>, kRounder);
  const Real rest = f.affine(f.subtract(rounded, kRounder), -kLog2, x);
  // Taylor's series, with its sixth power spread over the lower ones by Chebyshev's polynomial.
  const Real slope = polynomial(f, rest, {2.F / 120, 2 * 0.0419169F, 2.F / 6, 2 * 0.4999887F, 2});
  return {rest, slope, Real(f.code(ShiftLeft, rounded.bits, 23))};
}

// Of a positive, finite x: three of Newton's steps, from an estimate that halves its exponent.
Real inverse_root(Reals& f, Real x) {
  Real root(f.code(Subtract, 0x5F3759DF, f.code(ShiftRightUnsigned, x.bits, 1)));
  for (int step = 0; step < 3; ++step) {
    const Real square = f.multiply(f.multiply(x, root), root);
    root = f.affine(root, f.affine(square, -0.5F, 0.5F), root);
  }
  return root;
}

// Completes a function that is `y` where x is positive and finite, and has no value below zero.
Real with_ends(Reals& f, Real x, Real y, float at_zero, float at_infinity) {
  y = f.if_above(x, std::numeric_limits<float>::max(), at_infinity, y);
  y = f.if_above(x, 0, y, at_zero);
  return f.if_above(x, -std::numeric_limits<float>::min(), y,
                    std::numeric_limits<float>::quiet_NaN());
}

Real with_sign_of(Reals& f, Real magnitude, Real x) {
  const Lane sign = f.code(ShiftRightUnsigned, x.bits, 31);
  return Real(f.code(AddProduct, magnitude.bits, sign, INT32_MIN));
}

}  // namespace

// Three of Newton's steps, from an estimate that negates the exponent.
Real Reals::reciprocal(Real x) {
  Real inverse(code(Subtract, 0x7EF311C7, x.bits));
  x = negative(x);
  for (int step = 0; step < 3; ++step) inverse = affine(inverse, affine(x, inverse, 1), inverse);
  return inverse;
}

// That of minus zero is minus infinity.
Real Reals::rsqrt(Real x) {
  return with_sign_of(*this, with_ends(*this, x, inverse_root(*this, x), kInfinity, 0), x);
}

Real Reals::sqrt(Real x) {
  return with_ends(*this, x, multiply(x, inverse_root(*this, x)), 0, kInfinity);
}

Real Reals::exp(Real x) { return exp_below_overflow(min(x, kGreatestExponent)); }

Real Reals::exp_below_overflow(Real x) {
  return exponential(*this, max(x, kLeastExponent)).value(*this);
}

Real Reals::expm1(Real x) {
  const Exponential parts = exponential(*this, clamp(x, {kLeastExponent, kGreatestExponent}));
  const Real near_zero = multiply(multiply(parts.slope, parts.rest), 0.5F);
  const Real elsewhere = subtract(parts.value(*this), 1);
  // A scale of a half means that the rest is x.
  return if_above(abs(subtract(parts.scale, 0.5F)), 0, elsewhere, near_zero);
}

Real Reals::log(Real x) {
  // The rest is in [sqrt(1/2), sqrt(2)).
  const Lane power = code(ShiftRight, code(Add, x.bits, -0x3F3504F3), 23);
  const Real rest(code(Subtract, x.bits, code(ShiftLeft, power, 23)));
  const Real inverse = reciprocal(add(rest, 1));
  const Real t = multiply(subtract(rest, 1), inverse);
  const Real of_rest = multiply(polynomial(*this, multiply(t, t), {2.F / 7, 0.4F, 2.F / 3, 2}), t);
  return with_ends(*this, x, affine(of_integer(power), kLog2, of_rest), -kInfinity, kInfinity);
}

Real Reals::sigmoid(Real x) {
  constexpr float kMostInverted = 86;
  x = negative(x);
  return if_above(x, kMostInverted, 0, reciprocal(add(exp_below_overflow(x), 1)));
}

Real Reals::tanh(Real x) {
  const Real e = expm1(multiply(abs(x), -2));
  return with_sign_of(*this, multiply(e, reciprocal(subtract(-2, e))), x);
}

// Abramowitz and Stegun, formula 7.1.26.
Real Reals::erf(Real x) {
  const Real size = min(abs(x), 9);
  const Real t = reciprocal(affine(size, 0.3275911F, 1));
  const Real tail = multiply(
      polynomial(*this, t,
                 {-1.061405429F, 1.453152027F, -1.421413741F, 0.284496736F, -0.254829592F}),
      t);
  const Real bell = exponential(*this, negative(multiply(size, size))).value(*this);
  return with_sign_of(*this, affine(tail, bell, 1), x);
}

}  // namespace thimble::arithmetic
