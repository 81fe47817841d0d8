#pragma once

// Pointwise functions, softmax and norms in float.

#include "float_math.h"
#include "norm.h"
#include "softmax.h"

namespace thimble {
namespace scalar {

// In the order of the compiler's Function.
enum class Function {
  Affine,
  Clamp,
  LeakyRelu,
  Elu,
  HardSigmoid,
  Softplus,
  Pow,
  Abs,
  Ceil,
  Cos,
  Erf,
  Exp,
  Floor,
  Gelu,
  GeluTanh,
  HardSwish,
  Log,
  Reciprocal,
  Round,
  Rsqrt,
  Sigmoid,
  Sign,
  Silu,
  Sin,
  Sqrt,
  Tanh,
  Add,
  Mul,
  Div,
  Gate,
  Minimum,
  Maximum,
};

template <Function kFunction>
inline float evaluate(float x, float y, float a, float b) {
  switch (kFunction) {
    case Function::Affine:
      return a * x + b;
    case Function::Clamp:
      return clamp(x, a, b);
    case Function::LeakyRelu:
      return x < 0 ? a * x : x;
    case Function::Elu:
      return x > 0 ? x : a * real::expm1(x / b);
    case Function::HardSigmoid:
      return clamp(a * x + b, 0.F, 1.F);
    case Function::Softplus:
      return (max(a * x, 0.F) + real::log(1 + real::exp(-real::abs(a * x)))) / a;
    case Function::Pow:
      return real::pow(x, a);
    case Function::Abs:
      return real::abs(x);
    case Function::Ceil:
      return -real::floor(-x);
    case Function::Cos:
      return real::sin(x, 0.5F);
    case Function::Erf:
      return real::erf(x);
    case Function::Exp:
      return real::exp(x);
    case Function::Floor:
      return real::floor(x);
    case Function::Gelu:
      return x / 2 * (1 + real::erf(x * 0.707106781F));
    case Function::GeluTanh:
      return x / 2 * (1 + real::tanh(0.797884561F * x * (1 + 0.044715F * x * x)));
    case Function::HardSwish:
      return x * (clamp(x + 3, 0.F, 6.F) * (1.F / 6));
    case Function::Log:
      return real::log(x);
    case Function::Reciprocal:
      return 1 / x;
    case Function::Round:
      return real::round(x);
    case Function::Rsqrt:
      return 1 / real::sqrt(x);
    case Function::Sigmoid:
      return 1 / (1 + real::exp(-x));
    case Function::Sign:
      return x > 0 ? 1.F : x < 0 ? -1.F : 0.F;
    case Function::Silu:
      return x / (1 + real::exp(-x));
    case Function::Sin:
      return real::sin(x);
    case Function::Sqrt:
      return real::sqrt(x);
    case Function::Tanh:
      return real::tanh(x);
    case Function::Add:
      return x + y;
    case Function::Mul:
      return x * y;
    case Function::Div:
      return x / y;
    case Function::Gate:
      return y > 0 ? x : 0;
    case Function::Minimum:
      return min(x, y);
    default:
      return max(x, y);
  }
}

// A function of two of the values before it. As a type, it leaves firmware only the functions that
// it uses, and lets the values stay in registers.
template <int kFunction, int kX, int kY>
struct FloatStep {
  static float of(const float* values, const float* constants) {
    return evaluate<static_cast<Function>(kFunction)>(values[kX], values[kY], constants[0],
                                                      constants[1]);
  }
};

struct FloatPointwise {
  int32_t row_size;
  const float* constants;  // each step's a and b
};

template <typename... Steps>
inline void float_pointwise(const FloatPointwise& p, const float* input, float* output, Rows rows) {
  const float* const constants = p.constants;
  for (const float* const end = input + (rows.end - rows.begin) * p.row_size; input != end;) {
    float values[1 + sizeof...(Steps)];
    values[0] = *input++;
    int32_t done = 0;
    // A list's items are evaluated in order.
    const int32_t steps[] = {
        0, (values[done + 1] = Steps::of(values, constants + 2 * done), ++done)...};
    static_cast<void>(steps);
    *output++ = values[done];
  }
}

template <bool kLog>
struct FloatSoftmax {
  int32_t depth;
  float beta;

  template <typename Mask>
  void operator()(const float* x, float* y, Mask mask) const {
    const float factor = beta;  // which stores cannot alias
    // Finite, so that a line with nothing above minus infinity has no NaN.
    float greatest = -__FLT_MAX__;
    for (int32_t i = 0; i < depth; ++i) {
      if (mask[i]) greatest = max(greatest, factor * x[i]);
    }
    float sum = 0;
    for (int32_t i = 0; i < depth; ++i) {
      const float distance = mask[i] ? factor * x[i] - greatest : -real::kInfinity;
      const float power = real::exp(distance);
      y[i] = kLog ? distance : power;
      sum += power;
    }
    if (sum == 0) return;
    const float by = kLog ? real::log(sum) : 1 / sum;
    for (int32_t i = 0; i < depth; ++i) y[i] = kLog ? y[i] - by : y[i] * by;
  }
};

struct FloatNorm {
  int32_t centres;
  float epsilon;
  const float* gamma;
  const float* beta;

  void operator()(const NormShape& shape, const float* x, float* y, int32_t first) const {
    const auto count = static_cast<float>(shape.positions * shape.channels);
    float sum = 0;
    shape.for_each([&](int32_t i, int32_t) { sum += x[i]; });
    const float mean = centres ? sum / count : 0;
    float squares = 0;
    shape.for_each([&](int32_t i, int32_t) { squares += (x[i] - mean) * (x[i] - mean); });
    const float factor = 1 / real::sqrt(squares / count + epsilon);
    shape.for_each([&](int32_t i, int32_t c) {
      y[i] = (x[i] - mean) * factor * gamma[first + c] + beta[first + c];
    });
  }
};

// Its weight and bias are operands, since they may be computed at run time.
inline void float_norm(Norm<FloatNorm> p, const float* input, const float* gamma, const float* beta,
                       float* output, Rows rows = {0, 1}) {
  p.group.gamma = gamma;
  p.group.beta = beta;
  norm(p, input, output, rows);
}

}  // namespace scalar
}  // namespace thimble
