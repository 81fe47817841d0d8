// Conversions, functions and arithmetic, element by element.

#include <numbers>

#include "compiler/lower/arithmetic/floats/lowerings.h"
#include "compiler/lower/arithmetic/floats/real.h"
#include "compiler/ops/pointwise.h"

namespace thimble::arithmetic {
namespace {

Kernel float_map(const Layer& layer, const lanes::Body& body) {
  return unary_kernel(layer, InstructionSet::Helium,
                      {.streams = {{layer.input().dtype}, {layer.output().dtype}}}, null_pointer(),
                      body);
}

// x / scale to the nearest integer, just as if it were divided. A product is corrected by its
// remainder, which a fused step gives exactly; by Markstein's theorem, that rounds as the quotient.
Lane rounded_quotient(Reals& f, Real x, float scale) {
  // Held finite, so that an infinity leaves a remainder that is not NaN.
  Lane estimate = f.multiply(x, 1 / scale).bits;
  estimate = f.code.in_float(Minimum, estimate, Real(0x1p20F).bits);
  estimate = f.code.in_float(Maximum, estimate, Real(-0x1p20F).bits);
  const Real remainder = f.affine(Real(estimate), -scale, x);
  return f.code.in_float(ToInteger, f.affine(remainder, 1 / scale, Real(estimate)).bits);
}

// Nothing for a function that is left to the portable kernel.
std::optional<Real> apply_step(Reals& f, const Pointwise::Step& step, Real x, Real y) {
  const float a = step.a, b = step.b;
  const auto times_x = [&](Real factor) { return f.multiply(x, factor); };
  // clang-format off
  switch (step.function) {
    case Function::Affine: return f.affine(x, a, b);
    case Function::Clamp: return f.clamp(x, {a, b});
    case Function::LeakyRelu: return f.if_above(x, 0, x, times_x(a));
    case Function::Elu: return f.if_above(x, 0, x, f.multiply(f.expm1(times_x(1 / b)), a));
    case Function::HardSigmoid: return f.clamp(f.affine(x, a, b), {0, 1});
    case Function::Softplus: {
      const Real bend = f.log(f.add(f.exp_below_overflow(f.negative(f.abs(times_x(a)))), 1));
      return f.multiply(f.add(f.max(times_x(a), 0), bend), 1 / a);
    }
    case Function::Pow: return a == 2 ? std::optional(times_x(x)) : std::nullopt;
    case Function::Abs: return f.abs(x);
    case Function::Erf: return f.erf(x);
    case Function::Exp: return f.exp(x);
    case Function::Gelu: return times_x(f.affine(f.erf(times_x(std::numbers::sqrt2_v<float> / 2)), 0.5F, 0.5F));
    case Function::GeluTanh: return times_x(f.sigmoid(times_x(f.affine(times_x(x), 1.595769122F * 0.044715F, 1.595769122F))));
    case Function::HardSwish: return times_x(f.multiply(f.clamp(f.add(x, 3), {0, 6}), 1.F / 6));
    case Function::Log: return f.log(x);
    case Function::Rsqrt: return f.rsqrt(x);
    case Function::Sigmoid: return f.sigmoid(x);
    case Function::Sign: return f.if_above(x, 0, 1, f.if_above(0, x, -1, 0));
    case Function::Silu: return times_x(f.sigmoid(x));
    case Function::Sqrt: return f.sqrt(x);
    case Function::Tanh: return f.tanh(x);
    case Function::Add: return f.add(x, y);
    case Function::Mul: return times_x(y);
    case Function::Gate: return f.if_above(y, 0, x, 0);
    case Function::Minimum: return f.min(x, y);
    case Function::Maximum: return f.max(x, y);
    default: return std::nullopt;
  }
  // clang-format on
}

// Whether every step has a form in vectors.
bool write_function(Lanes& code, const Pointwise& op) {
  Reals f{code};
  std::vector<Real> values{f.load(0)};
  for (const Pointwise::Step& step : op.steps) {
    const std::optional<Real> value = apply_step(f, step, values[step.x], values[step.y]);
    if (!value) return false;
    values.push_back(*value);
  }
  f.store(1, values.back());
  return true;
}

// The most values that wait for a later step while one is taken.
int64_t most_waiting(const std::vector<Pointwise::Step>& steps) {
  std::set<int> needed;
  int64_t most = 0;
  for (auto index = static_cast<int>(steps.size()); index-- > 0;) {
    needed.erase(index + 1);
    most = std::max<int64_t>(most, std::ssize(needed));
    needed.insert(steps[index].x);
    if (steps[index].function >= Function::Add) needed.insert(steps[index].y);
  }
  return most;
}

}  // namespace

Lowering convert_in_vectors(const Layer& layer) {
  const bool to_float = layer.output().is_float();
  const TensorType& codes = to_float ? layer.input() : layer.output();
  if (!codes.is_quantized() || byte_size(codes.dtype) > 2 || codes.elements() == 0)
    return Refusal{"needs int8 or int16 codes"};
  // No remainder may be subnormal.
  if (codes.scale() < 0x1p-60F || codes.scale() > 0x1p60F)
    return Refusal{"needs a scale between 2^-60 and 2^60"};
  const int32_t zero_point = codes.zero_point();
  return float_map(layer, [&](Lanes& code) {
    Reals f{code};
    if (to_float)
      return f.store(1,
                     f.multiply(f.of_integer(code(Add, code.load(0), -zero_point)), codes.scale()));
    const CodeRange range = lanes::whole_range(codes.dtype);
    Lane steps = rounded_quotient(f, f.load(0), codes.scale());
    steps =
        code(Minimum, code(Maximum, steps, range.lowest - zero_point), range.highest - zero_point);
    code.store(1, code(Add, steps, zero_point));
  });
}

Lowering float_function_in_vectors(const Layer& layer) {
  // A loop must be within reach of its branch, and a function takes most of the registers.
  constexpr int64_t kMostSteps = 6, kMostWaiting = 1;
  const auto& op = layer.op<Pointwise>();
  if (std::ssize(op.steps) > kMostSteps || most_waiting(op.steps) > kMostWaiting)
    return Refusal{"has too many steps, or values at once"};
  const lanes::LoopShape shape{.streams = {{DType::Float32}, {DType::Float32}}};
  if (Lanes trial(shape, InstructionSet::Helium, false); !write_function(trial, op))
    return Refusal{"has a function that has no form in vectors"};
  return float_map(layer, [&](Lanes& code) { write_function(code, op); });
}

lanes::Body float_binary_body(const Binary& op, bool swapped) {
  return [&op, swapped](Lanes& code) {
    Reals f{code};
    const Real a = f.load(swapped ? 2 : 0), b = f.load(swapped ? 0 : 2);
    const auto combined = [&] {
      using Kind = Binary::Kind;
      // clang-format off
      switch (op.kind) {
        case Kind::Add: return f.add(a, f.multiply(b, op.alpha));
        case Kind::Sub: return f.subtract(a, f.multiply(b, op.alpha));
        case Kind::Mul: return f.multiply(a, b);
        case Kind::Minimum: return f.min(a, b);
        case Kind::Maximum: return f.max(a, b);
        case Kind::PRelu: return f.if_above(0, a, f.multiply(a, b), a);
        case Kind::SquaredDifference: {
          const Real difference = f.subtract(a, b);
          return f.multiply(difference, difference);
        }
        default: internal_error("vectors cannot divide");
      }
      // clang-format on
    };
    f.store(1, f.clamp(combined(), op.clamp));
  };
}

}  // namespace thimble::arithmetic
