// Functions of one real tensor. Each becomes one Pointwise, and so one table.

#include <cmath>
#include <numbers>

#include "compiler/import/pt2/converters.h"
#include "compiler/ops/compose/compose.h"

namespace thimble::pt2 {
namespace {

// Writes a Pointwise's steps. An int names a value: kX is the input.
class Formula {
 public:
  static constexpr int kX = 0;

  int of(Function function, int x, float a = 0, float b = 0) {
    op_.steps.push_back({.function = function, .a = a, .b = b, .x = x});
    return static_cast<int>(op_.steps.size());
  }
  int both(Function function, int x, int y) {
    op_.steps.push_back({.function = function, .x = x, .y = y});
    return static_cast<int>(op_.steps.size());
  }
  int affine(int x, double a, double b = 0) {
    if (a == 1 && b == 0) return x;
    return of(Function::Affine, x, static_cast<float>(a), static_cast<float>(b));
  }
  int minus(int x, int y) { return both(Function::Add, x, affine(y, -1)); }
  // x > limit ? above : below
  int choose(int x, float limit, int above, int below) {
    const int sign = of(Function::Sign, affine(x, 1, -limit));
    const int first = both(Function::Gate, above, sign);
    return both(Function::Add, first, both(Function::Gate, below, affine(sign, -1, 1)));
  }

  const Pointwise& op() const { return op_; }

 private:
  Pointwise op_;
};

constexpr int kX = Formula::kX;

Convert formula(const std::function<void(Formula&, Call&)>& write) {
  return [write](Call& c) {
    const TensorId x = c.real(c.first());
    Formula f;
    write(f, c);
    return c.builder().add(f.op(), {x});
  };
}

// outer * function(inner * x)
Convert plain(Function function, double inner = 1, double outer = 1) {
  return formula([=](Formula& f, Call&) { f.affine(f.of(function, f.affine(kX, inner)), outer); });
}

void exponential_unit(Formula& f, float alpha, float scale, float input_scale) {
  f.affine(f.of(Function::Elu, kX, alpha, 1 / input_scale), scale);
}

void gelu(Formula& f, Call& c) {
  const std::string form = c.text("approximate", "none");
  if (form != "none" && form != "tanh") c.refuse("approximate", "use 'none' or 'tanh'");
  f.of(form == "tanh" ? Function::GeluTanh : Function::Gelu, kX);
}

void softplus(Formula& f, Call& c) {
  const float beta = c.scalar("beta", 1);
  const float threshold = c.scalar("threshold", 20);
  const int smooth = f.of(Function::Softplus, kX, beta);
  // From 17 on, a float cannot tell the two apart.
  if (threshold < 17) f.choose(f.affine(kX, beta), threshold, kX, smooth);
}

void randomized_relu(Formula& f, Call& c) {
  if (c.flag("training")) throw TrainingMode("training=True");
  c.accept({"noise"});
  f.of(Function::LeakyRelu, kX, (c.scalar("lower", 1.0 / 8) + c.scalar("upper", 1.0 / 3)) / 2);
}

void logit(Formula& f, Call& c) {
  const float eps = c.scalar("eps", -1);
  if (eps > 0.5F) c.refuse("eps", "it should be at most 0.5");
  const int p = eps < 0 ? kX : f.of(Function::Clamp, kX, eps, 1 - eps);
  f.of(Function::Log, f.both(Function::Div, p, f.affine(p, -1, 1)));
}

void hyperbolic(Formula& f, double sign) {
  const int rising = f.of(Function::Exp, kX);
  const int falling = f.affine(f.of(Function::Reciprocal, rising), sign);
  f.affine(f.both(Function::Add, rising, falling), 0.5);
}

Results gated_linear_unit(Call& c) {
  Builder& b = c.builder();
  const TensorId x = c.real("self");
  const int axis = c.axis("dim", b.shape(x).size(), -1);
  const int64_t half = extent_of(b, x, axis) / 2;
  const TensorId gate = pointwise(b, compose::slice(b, x, axis, half, half), Function::Sigmoid);
  return binary(b, Binary::Kind::Mul, compose::slice(b, x, axis, 0, half), gate);
}

// `prelu` has a slope for each channel; its decomposition has shaped them to broadcast already.
Results parametric_relu(Call& c) {
  Builder& b = c.builder();
  const TensorId x = c.real("self");
  TensorId slopes = c.real("weight");
  const size_t rank = b.shape(x).size();
  if (const auto known = b.value(slopes); known && known->size() == 1) {
    return pointwise(b, x, Function::LeakyRelu, to_float(*known).values<float>()[0]);
  }
  if (b.shape(slopes).size() == 1 && rank > 2) {
    Shape per_channel(rank - 1, 1);
    per_channel[0] = b.shape(slopes)[0];
    slopes = b.reshape(slopes, per_channel);
  }
  return binary(b, Binary::Kind::PRelu, x, slopes);
}

}  // namespace

Converters activation_converters() {
  using enum Function;
  return {
      {"ceil", plain(Ceil)},
      {"cos", plain(Cos)},
      {"erf special_erf", plain(Erf)},
      {"exp", plain(Exp)},
      {"exp2", plain(Exp, std::numbers::ln2)},
      {"floor", plain(Floor)},
      {"hardswish", plain(HardSwish)},
      {"log", plain(Log)},
      {"log10", plain(Log, 1, std::numbers::log10e)},
      {"log2", plain(Log, 1, std::numbers::log2e)},
      {"reciprocal", plain(Reciprocal)},
      {"rsqrt", plain(Rsqrt)},
      {"sigmoid special_expit", plain(Sigmoid)},
      {"sign sgn", plain(Sign)},
      {"silu", plain(Silu)},
      {"sin", plain(Sin)},
      {"sqrt", plain(Sqrt)},
      {"tanh", plain(Tanh)},
      {"celu", formula([](Formula& f, Call& c) {
         exponential_unit(f, c.scalar("alpha", 1), 1, 1 / c.scalar("alpha", 1));
       })},
      {"cosh", formula([](Formula& f, Call&) { hyperbolic(f, 1); })},
      {"elu", formula([](Formula& f, Call& c) {
         exponential_unit(f, c.scalar("alpha", 1), c.scalar("scale", 1),
                          c.scalar("input_scale", 1));
       })},
      {"erfc", formula([](Formula& f, Call&) { f.affine(f.of(Erf, kX), -1, 1); })},
      {"expm1", formula([](Formula& f, Call&) { f.affine(f.of(Exp, kX), 1, -1); })},
      {"gelu", formula(gelu)},
      {"glu", gated_linear_unit},
      {"hardshrink", formula([](Formula& f, Call& c) {
         const int zero = f.affine(kX, 0);
         f.choose(f.of(Abs, kX), c.scalar("lambd", 0.5), kX, zero);
       })},
      {"hardsigmoid", formula([](Formula& f, Call&) { f.of(HardSigmoid, kX, 1.0F / 6, 0.5F); })},
      {"leaky_relu",
       formula([](Formula& f, Call& c) { f.of(LeakyRelu, kX, c.scalar("negative_slope", 0.01)); })},
      {"log1p", formula([](Formula& f, Call&) { f.of(Log, f.affine(kX, 1, 1)); })},
      {"log_sigmoid", formula([](Formula& f, Call&) { f.of(Softplus, kX, -1); })},
      {"logit", formula(logit)},
      {"mish",
       formula([](Formula& f, Call&) { f.both(Mul, kX, f.of(Tanh, f.of(Softplus, kX, 1))); })},
      {"prelu _prelu_kernel", parametric_relu},
      {"round", formula([](Formula& f, Call& c) {
         const double unit = std::pow(10.0, c.number("decimals", 0));
         f.affine(f.of(Round, f.affine(kX, unit)), 1 / unit);
       })},
      {"rrelu rrelu_with_noise rrelu_with_noise_functional", formula(randomized_relu)},
      {"selu", formula([](Formula& f, Call&) { exponential_unit(f, 1.6732632F, 1.0507010F, 1); })},
      {"sinh", formula([](Formula& f, Call&) { hyperbolic(f, -1); })},
      {"softplus", formula(softplus)},
      {"softshrink", formula([](Formula& f, Call& c) {
         f.minus(kX, f.of(Clamp, kX, -c.scalar("lambd", 0.5), c.scalar("lambd", 0.5)));
       })},
      {"tan", formula([](Formula& f, Call&) {
         const int sine = f.of(Sin, kX);
         f.both(Div, sine, f.of(Cos, kX));
       })},
      {"threshold", formula([](Formula& f, Call& c) {
         f.choose(kX, c.scalar("threshold"), kX, f.affine(kX, 0, c.number("value")));
       })},
      {"trunc fix", formula([](Formula& f, Call&) {
         const int magnitude = f.of(Floor, f.of(Abs, kX));
         f.both(Mul, magnitude, f.of(Sign, kX));
       })},
  };
}

}  // namespace thimble::pt2
