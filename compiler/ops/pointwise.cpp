#include "compiler/ops/pointwise.h"

#include <array>
#include <cmath>
#include <numbers>

namespace thimble {
namespace {

double unit_clamp(double x) { return std::min(std::max(x, 0.0), 1.0); }

double step_value(const Pointwise::Step& step, double x, double y) {
  const double a = step.a;
  const double b = step.b;
  switch (step.function) {
    case Function::Affine:
      return a * x + b;
    case Function::Clamp:
      return std::min(std::max(x, a), b);
    case Function::LeakyRelu:
      return x >= 0 ? x : a * x;
    case Function::Elu:
      return x > 0 ? x : a * std::expm1(x / b);
    case Function::HardSigmoid:
      return unit_clamp(a * x + b);
    case Function::Softplus:
      return (std::max(a * x, 0.0) + std::log1p(std::exp(-std::abs(a * x)))) / a;
    case Function::Pow:
      return std::pow(x, a);
    case Function::Abs:
      return std::abs(x);
    case Function::Ceil:
      return std::ceil(x);
    case Function::Cos:
      return std::cos(x);
    case Function::Erf:
      return std::erf(x);
    case Function::Exp:
      return std::exp(x);
    case Function::Floor:
      return std::floor(x);
    case Function::Gelu:
      return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case Function::GeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Function::HardSwish:
      return x * unit_clamp(x / 6 + 0.5);
    case Function::Log:
      return std::log(x);
    case Function::Reciprocal:
      return 1 / x;
    case Function::Round:
      return std::nearbyint(x);
    case Function::Rsqrt:
      return 1 / std::sqrt(x);
    case Function::Sigmoid:
      return 1 / (1 + std::exp(-x));
    case Function::Sign:
      return x == 0 || std::isnan(x) ? 0 : std::copysign(1.0, x);
    case Function::Silu:
      return x / (1 + std::exp(-x));
    case Function::Sin:
      return std::sin(x);
    case Function::Sqrt:
      return std::sqrt(x);
    case Function::Tanh:
      return std::tanh(x);
    case Function::Add:
      return x + y;
    case Function::Mul:
      return x * y;
    case Function::Div:
      return x / y;
    case Function::Gate:
      return y > 0 ? x : 0;
    case Function::Minimum:
      return std::min(x, y);
    case Function::Maximum:
      return std::max(x, y);
  }
  internal_error("unknown function");
}

// Each value is rounded to a float, as in the source model: Floor and its like can tell.
float run_steps(std::span<const Pointwise::Step> steps, float x, float* values) {
  values[0] = x;
  for (const float* known = values; const Pointwise::Step& step : steps) {
    *++values = static_cast<float>(step_value(step, known[step.x], known[step.y]));
  }
  return *values;
}

std::string step_text(const Pointwise::Step& step, int index) {
  static constexpr std::array kNames{
      "affine",    "clamp",      "leaky_relu", "elu",        "hard_sigmoid", "softplus", "pow",
      "abs",       "ceil",       "cos",        "erf",        "exp",          "floor",    "gelu",
      "gelu_tanh", "hard_swish", "log",        "reciprocal", "round",        "rsqrt",    "sigmoid",
      "sign",      "silu",       "sin",        "sqrt",       "tanh",         "add",      "mul",
      "div",       "gate",       "minimum",    "maximum"};
  static_assert(kNames.size() == static_cast<size_t>(Function::Maximum) + 1);
  std::string text = kNames.at(static_cast<size_t>(step.function));
  if (step.function >= Function::Add) return fmt::format("{}(%{}, %{})", text, step.x, step.y);
  if (step.x != index) text += fmt::format("(%{})", step.x);
  if (step.function <= Function::Pow) text += fmt::format("[{}, {}]", step.a, step.b);
  return text;
}

}  // namespace

Pointwise Pointwise::of(Function function, float a, float b) {
  Pointwise op;
  op.steps = {{function, a, b}};
  return op;
}

double Pointwise::operator()(double x) const {
  std::vector<float> values(steps.size() + 1);
  return run_steps(steps, static_cast<float>(x), values.data());
}

std::string Pointwise::attributes() const {
  std::string text = steps.empty() ? "identity" : "";
  for (int i = 0; i < std::ssize(steps); ++i) text += (i > 0 ? " " : "") + step_text(steps[i], i);
  return tflite_arithmetic ? text + " tflite" : text;
}

std::vector<TensorType> Pointwise::infer(Types inputs) const {
  THIMBLE_ASSERT(inputs.size() == 1);
  for (int i = 0; i < std::ssize(steps); ++i) {
    THIMBLE_ASSERT(std::min(steps[i].x, steps[i].y) >= 0 && std::max(steps[i].x, steps[i].y) <= i);
  }
  if (!inputs[0].is_real()) {
    user_error("it applies {} to {} values; convert them to float first", attributes(),
               to_string(inputs[0].dtype));
  }
  return {inputs[0]};
}

void Pointwise::evaluate_float(Inputs inputs, Outputs outputs) const {
  std::vector<float> values(steps.size() + 1);
  std::ranges::transform(inputs[0].values<float>(), outputs[0].mutable_values<float>().begin(),
                         [&](float x) { return run_steps(steps, x, values.data()); });
}

InputRole Pointwise::role(size_t /*input*/) const {
  const bool clamps = steps.size() == 1 && steps[0].function == Function::Clamp;
  return clamps && !tflite_arithmetic ? InputRole::Shared : InputRole::Activation;
}

std::optional<RowWindow> Pointwise::row_window(Types /*inputs*/, size_t /*input*/) const {
  return RowWindow{};
}

}  // namespace thimble
