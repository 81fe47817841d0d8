// Element-wise arithmetic, comparisons and logic, on real, integer and Bool tensors.

#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/import/pt2/converters.h"
#include "compiler/ops/compose/compose.h"

namespace thimble::pt2 {
namespace {

using Arithmetic = Binary::Kind;
using Relation = Compare::Kind;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

// An operand, as the type in which PyTorch computes the result.
TensorId term(Call& c, std::string_view name) {
  const DType dtype = c.result_dtype();
  const TensorId x = c.operand(name, dtype == DType::Bool ? DType::Int32 : dtype);
  if (is_narrow_integer(c.result_meta().type) && !c.builder().value(x)) {
    user_error("it computes in 8- or 16-bit integers, which wrap around. Call .float() first");
  }
  return x;
}

Convert arithmetic(Arithmetic kind) {
  return [kind](Call& c) {
    const TensorId x = term(c, c.first());
    return binary(c.builder(), kind, x, term(c, "other"));
  };
}

// first + alpha * second, or minus.
Convert weighted_sum(Arithmetic kind, std::string_view first, std::string_view second) {
  return [=](Call& c) {
    Binary op;
    op.kind = kind;
    op.alpha = c.scalar("alpha", 1);
    return c.builder().add(op, {term(c, first), term(c, second)});
  };
}

TensorId quotient(Builder& b, TensorId x, TensorId y, bool floors) {
  const TensorId plain = binary(b, Arithmetic::Div, x, y);
  if (b.type(x).is_real()) {
    if (floors) return pointwise(b, plain, Function::Floor);
    const TensorId magnitude = pointwise(b, pointwise(b, plain, Function::Abs), Function::Floor);
    return binary(b, Arithmetic::Mul, magnitude, pointwise(b, plain, Function::Sign));
  }
  if (!floors) return plain;
  // Integer division truncates: one too high if the remainder's sign is not the divisor's.
  const TensorId zero = filled(b, DType::Int32, {}, 0);
  const TensorId rest = binary(b, Arithmetic::Sub, x, binary(b, Arithmetic::Mul, plain, y));
  const TensorId negative_divisor = cast(b, compare(b, Relation::Less, y, zero), DType::Int32);
  const TensorId sign =
      binary(b, Arithmetic::Sub, filled(b, DType::Int32, {}, 1), scaled(b, negative_divisor, 2));
  const TensorId high = compare(b, Relation::Less, binary(b, Arithmetic::Mul, rest, sign), zero);
  return binary(b, Arithmetic::Sub, plain, cast(b, high, DType::Int32));
}

Convert division(std::string_view default_rounding) {
  return [=](Call& c) {
    const std::string rounding = c.text("rounding_mode", default_rounding);
    const TensorId x = term(c, "self");
    const TensorId y = term(c, "other");
    if (rounding.empty()) return binary(c.builder(), Arithmetic::Div, x, y);
    if (rounding != "floor" && rounding != "trunc") c.refuse("rounding_mode", "it is unknown");
    return quotient(c.builder(), x, y, rounding == "floor");
  };
}

Convert modulo(bool floors) {
  return [floors](Call& c) {
    Builder& b = c.builder();
    const TensorId x = term(c, "self");
    const TensorId y = term(c, "other");
    return binary(b, Arithmetic::Sub, x, binary(b, Arithmetic::Mul, quotient(b, x, y, floors), y));
  };
}

Results power(Call& c) {
  Builder& b = c.builder();
  if (!c.is_tensor("exponent") && c.number("exponent") == 2) return squared(b, term(c, "self"));
  const TensorId base = c.real("self");
  const TensorId exponent = c.real("exponent");
  const Shape shape = broadcast_shapes(b.shape(base), b.shape(exponent));
  const auto values = [&](TensorId x) {
    const Array array = to_float(b.value(x).value());
    return std::vector(array.values<float>().begin(), array.values<float>().end());
  };
  if (b.value(base) && b.value(exponent)) {
    std::vector<float> powers = values(compose::expand(b, base, shape));
    std::ranges::transform(powers, values(compose::expand(b, exponent, shape)), powers.begin(),
                           [](float x, float y) { return std::pow(x, y); });
    return b.constant(Array::from_floats(shape, powers));
  }
  if (c.result_dtype() != DType::Float32) {
    user_error("it works on integers at run time; convert them to float first");
  }
  if (b.value(exponent) && b.type(exponent).elements() == 1) {
    return b.reshape(pointwise(b, base, Function::Pow, values(exponent)[0]), shape);
  }
  if (!b.value(base) || !std::ranges::all_of(values(base), [](float x) { return x > 0; })) {
    c.refuse("exponent", "it must be one constant, unless the base is a positive constant");
  }
  const TensorId logarithm = pointwise(b, base, Function::Log);
  return pointwise(b, binary(b, Arithmetic::Mul, exponent, logarithm), Function::Exp);
}

TensorId clamped(Call& c, double lowest, double highest) {
  Builder& b = c.builder();
  TensorId x = term(c, "self");
  if (b.type(x).is_real()) {
    if (lowest == -kUnbounded && highest == kUnbounded) return x;
    return pointwise(b, x, Function::Clamp, static_cast<float>(std::min(lowest, highest)),
                     static_cast<float>(highest));
  }
  if (lowest > INT32_MIN)
    x = binary(b, Arithmetic::Maximum, x, filled(b, DType::Int32, {}, lowest));
  if (highest >= INT32_MAX) return x;
  return binary(b, Arithmetic::Minimum, x, filled(b, DType::Int32, {}, highest));
}

Results clamp_between(Call& c) {
  if (!c.is_tensor("min") && !c.is_tensor("max")) {
    return clamped(c, c.number("min", -kUnbounded), c.number("max", kUnbounded));
  }
  TensorId x = term(c, "self");
  if (c.has("min")) x = binary(c.builder(), Arithmetic::Maximum, x, term(c, "min"));
  if (c.has("max")) x = binary(c.builder(), Arithmetic::Minimum, x, term(c, "max"));
  return x;
}

Results absolute(Call& c) {
  Builder& b = c.builder();
  const TensorId x = term(c, "self");
  if (b.type(x).is_real()) return pointwise(b, x, Function::Abs);
  return binary(b, Arithmetic::Maximum, x, scaled(b, x, -1));
}

// self + value * (tensor1 times, or over, tensor2)
Convert add_product(Arithmetic kind) {
  return [kind](Call& c) {
    Binary sum;
    sum.alpha = c.scalar("value", 1);
    const TensorId first = term(c, "tensor1");
    const TensorId product = binary(c.builder(), kind, first, term(c, "tensor2"));
    return c.builder().add(sum, {term(c, "self"), product});
  };
}

Results interpolation(Call& c) {
  Builder& b = c.builder();
  const TensorId start = c.real("self");
  const TensorId distance = binary(b, Arithmetic::Sub, c.real("end"), start);
  return binary(b, Arithmetic::Add, start, binary(b, Arithmetic::Mul, distance, c.real("weight")));
}

// `mirrored` holds with the operands swapped.
Convert comparison(Relation kind, Relation mirrored) {
  return [=](Call& c) {
    Builder& b = c.builder();
    const DType left = c.dtype_of("self");
    const DType right = c.dtype_of("other");
    const bool real = left == DType::Float32 || right == DType::Float32;
    const DType common = left == right ? left : real ? DType::Float32 : DType::Int32;
    TensorId x = c.operand("self", common);
    TensorId y = c.operand("other", common);
    const bool swapped = b.value(x).has_value();
    if (swapped) std::swap(x, y);
    return compare(b, swapped ? mirrored : kind, x, y);
  };
}

// No quantized value is NaN, so only a constant can hold one.
Results is_nan(Call& c) {
  Builder& b = c.builder();
  const TensorId x = c.self();
  return b.value(x) ? compare(b, Relation::NotEqual, x, x) : filled(b, DType::Bool, b.shape(x), 0);
}

Convert magnitude_to_infinity(Relation kind) {
  return [kind](Call& c) {
    Builder& b = c.builder();
    const TensorId magnitude = pointwise(b, c.real("self"), Function::Abs);
    return compare(b, kind, magnitude, filled(b, DType::Float32, {}, kUnbounded));
  };
}

TensorId truth(Call& c, std::string_view name, bool bitwise) {
  if (bitwise && c.result_dtype() != DType::Bool) {
    user_error("it works on the bits of integers; only bool tensors are supported");
  }
  return c.operand(name, DType::Bool);
}

Convert logic(Relation kind, bool bitwise) {
  return [=](Call& c) {
    const TensorId x = truth(c, "self", bitwise);
    return compare(c.builder(), kind, x, truth(c, "other", bitwise));
  };
}

Convert negation(bool bitwise) {
  return [=](Call& c) { return logical_not(c.builder(), truth(c, "self", bitwise)); };
}

Results choice(Call& c) {
  if (!c.has("self")) throw DataDependent();  // where(condition) lists indices
  const TensorId condition = c.operand("condition", DType::Bool);
  const TensorId chosen = c.operand("self", c.result_dtype());
  return where(c.builder(), condition, chosen, c.operand("other", c.result_dtype()));
}

Results masked_fill(Call& c) {
  const TensorId mask = c.operand("mask", DType::Bool);
  const TensorId value = c.operand("value", c.result_dtype());
  return where(c.builder(), mask, value, c.operand("self", c.result_dtype()));
}

}  // namespace

Converters arithmetic_converters() {
  using enum Compare::Kind;
  return {
      {"abs absolute", absolute},
      {"add", weighted_sum(Arithmetic::Add, "self", "other")},
      {"addcdiv", add_product(Arithmetic::Div)},
      {"addcmul", add_product(Arithmetic::Mul)},
      {"clamp clip clamp_min clamp_max", clamp_between},
      {"div divide true_divide", division("")},
      {"floor_divide", division("floor")},
      {"fmod", modulo(false)},
      {"hardtanh",
       [](Call& c) { return clamped(c, c.number("min_val", -1), c.number("max_val", 1)); }},
      {"lerp", interpolation},
      {"maximum fmax", arithmetic(Arithmetic::Maximum)},
      {"minimum fmin", arithmetic(Arithmetic::Minimum)},
      {"mul multiply", arithmetic(Arithmetic::Mul)},
      {"neg negative", [](Call& c) { return scaled(c.builder(), term(c, "self"), -1); }},
      {"pow", power},
      {"relu", [](Call& c) { return clamped(c, 0, kUnbounded); }},
      {"relu6", [](Call& c) { return clamped(c, 0, 6); }},
      {"remainder", modulo(true)},
      {"rsub", weighted_sum(Arithmetic::Sub, "other", "self")},
      {"square", [](Call& c) { return squared(c.builder(), term(c, "self")); }},
      {"sub subtract", weighted_sum(Arithmetic::Sub, "self", "other")},

      {"eq", comparison(Equal, Equal)},
      {"ge greater_equal", comparison(GreaterEqual, LessEqual)},
      {"gt greater", comparison(Greater, Less)},
      {"isfinite", magnitude_to_infinity(Less)},
      {"isinf", magnitude_to_infinity(Equal)},
      {"isnan", is_nan},
      {"le less_equal", comparison(LessEqual, GreaterEqual)},
      {"lt less", comparison(Less, Greater)},
      {"ne not_equal", comparison(NotEqual, NotEqual)},

      {"bitwise_and __and__", logic(And, true)},
      {"bitwise_not __invert__", negation(true)},
      {"bitwise_or __or__", logic(Or, true)},
      {"bitwise_xor __xor__", logic(NotEqual, true)},
      {"logical_and", logic(And, false)},
      {"logical_not", negation(false)},
      {"logical_or", logic(Or, false)},
      {"logical_xor", logic(NotEqual, false)},
      {"masked_fill", masked_fill},
      {"where", choice},
  };
}

}  // namespace thimble::pt2
