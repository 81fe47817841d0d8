// The integer forms of a Pointwise: ramps, tables, equal segments and fitted pieces.

#include <cmath>
#include <map>
#include <mutex>
#include <tuple>

#include "compiler/ops/pointwise.h"
#include "compiler/ops/support/fixed_point.h"

namespace thimble {
namespace {

int64_t saturated_code(int64_t centred, const TensorType& output) {
  return std::clamp(centred + output.zero_point(), lowest_value(output.dtype),
                    highest_value(output.dtype));
}

int64_t ramp_code(const Pointwise::Ramp& ramp, int64_t centred, int64_t zero_point) {
  const int64_t value = fixed_point::rescale(centred, centred < 0 ? ramp.negative : ramp.positive);
  return std::clamp<int64_t>(zero_point + (centred < 0 && ramp.mirrors ? -value : value),
                             ramp.clamp.lowest, ramp.clamp.highest);
}

// The next four give an Int8 code for a centred one, as TFLite Micro's kernels do.

int64_t tflite_sigmoid_or_tanh(bool sigmoid, int32_t x, const TensorType& input) {
  const Multiplier to_q27 = fixed_point::multiplier(input.scale() * 0x1p27);
  const double radius = std::floor(std::ldexp(15 * 0x1p27, -to_q27.exponent));
  if (x <= -radius) return INT8_MIN;
  if (x >= radius) return INT8_MAX;
  const int32_t real = fixed_point::rescale(x, to_q27);
  const int64_t code = sigmoid ? fixed_point::shift_rounding(fixed_point::sigmoid(real), 23) - 128
                               : fixed_point::shift_rounding(fixed_point::tanh(real), 24);
  return std::min<int64_t>(code, INT8_MAX);
}

int64_t tflite_hard_swish(int32_t x, const TensorType& input, const TensorType& output) {
  const auto narrow = [](int64_t value) {
    return std::clamp<int64_t>(value, INT16_MIN, INT16_MAX);
  };
  const auto times = [](int64_t value, const Multiplier& factor) {
    return (value * factor.short_mantissa() + (1 << 14)) >> 15;
  };
  const int64_t fine = int64_t{x} * 128;
  const float fine_scale = input.scale() / 128;
  const Multiplier to_output = fixed_point::multiplier(fine_scale / output.scale());
  const Multiplier to_gate = fixed_point::multiplier(fine_scale / (3.0F / 32768));
  // x / 3 in Q0.15, saturated.
  const int64_t third = to_gate.exponent > 0
                            ? narrow(2 * times(narrow(fine << (to_gate.exponent - 1)), to_gate))
                            : fixed_point::shift_rounding(times(fine, to_gate), -to_gate.exponent);
  const int64_t gated = (third + 32768) / 2 * times(fine, to_output) / 32768;
  return saturated_code(to_output.exponent > 0
                            ? gated << to_output.exponent
                            : fixed_point::shift_rounding(gated, -to_output.exponent),
                        output);
}

int64_t tflite_rsqrt(int32_t x, const TensorType& input, const TensorType& output) {
  if (x <= 0) return highest_value(output.dtype);
  constexpr int kBits = 20;
  const Multiplier root = fixed_point::reciprocal_sqrt(x);
  const Multiplier factor =
      fixed_point::multiplier(1.0 / (std::sqrt(input.scale()) * output.scale()));
  const int32_t scaled = fixed_point::rescale(1, {root.mantissa, root.exponent + kBits});
  return saturated_code(fixed_point::rescale(scaled, {factor.mantissa, factor.exponent - kBits}),
                        output);
}

int64_t tflite_elu(int32_t x, const TensorType& input, const TensorType& output) {
  const float real = input.scale() * static_cast<float>(x);
  const float steps = (real < 0 ? std::exp(real) - 1 : real) * (1 / output.scale());
  return saturated_code(std::llround(std::clamp(steps, -0x1p20F, 0x1p20F)), output);
}

std::optional<int64_t> tflite_code(Function function, int32_t x, const TensorType& input,
                                   const TensorType& output) {
  switch (function) {
    case Function::Sigmoid:
    case Function::Tanh:
      return tflite_sigmoid_or_tanh(function == Function::Sigmoid, x, input);
    case Function::HardSwish:
      return tflite_hard_swish(x, input, output);
    case Function::Rsqrt:
      return tflite_rsqrt(x, input, output);
    case Function::Elu:
      return tflite_elu(x, input, output);
    default:
      return std::nullopt;
  }
}

int64_t segment_code(std::span<const int16_t> ends, int64_t code, DType output) {
  const int32_t value = fixed_point::interpolate(ends, static_cast<int32_t>(code));
  return output == DType::Int8 ? (value + 128) >> 8 : value;
}

// The output for each Int16 code from the lowest up, rounded once.
std::vector<int64_t> exact_codes(const Pointwise& op, const TensorType& input,
                                 const TensorType& output) {
  std::vector<float> reals;
  for (int32_t code = INT16_MIN; code <= INT16_MAX; ++code) {
    reals.push_back(input.scale() * static_cast<float>(code - input.zero_point()));
  }
  const Array x = Array::from_floats({std::ssize(reals)}, reals);
  Array y(x.type());
  op.evaluate_float({&x, 1}, {&y, 1});
  return quantize(y, output.dtype, output.quantization.value()).integers();
}

std::vector<Piece> pieces_if_needed(const Pointwise& op, const TensorType& input,
                                    const TensorType& output) {
  // Whole numbers may go on to be indices, where a small error makes a large one. Other results
  // may be off by what is one step at 8 bits.
  const bool rounds = std::ranges::any_of(op.steps, [](const Pointwise::Step& step) {
    return step.function == Function::Floor || step.function == Function::Ceil ||
           step.function == Function::Round;
  });
  const int64_t tolerance = rounds ? 0 : output.dtype == DType::Int8 ? 1 : 256;
  const std::vector<int64_t> exact = exact_codes(op, input, output);
  const std::vector<int16_t> ends = op.segments(input, output);
  for (int64_t code = INT16_MIN; code <= INT16_MAX; ++code) {
    if (std::abs(segment_code(ends, code, output.dtype) - exact[code - INT16_MIN]) > tolerance)
      return fit_pieces(exact, output.dtype);
  }
  return {};
}

}  // namespace

std::optional<Pointwise::Ramp> Pointwise::ramp(const TensorType& input,
                                               const TensorType& output) const {
  using fixed_point::multiplier;
  const CodeRange all = Clamp{}.codes(output);
  const Multiplier unit = multiplier(double{input.scale()} / output.scale());
  if (steps.empty()) return Ramp{unit, unit, false, all};
  // At 8 bits a table costs no more, and rounds only once.
  if (steps.size() > 1 || (input.dtype == DType::Int8 && !tflite_arithmetic)) return std::nullopt;
  const Step& step = steps[0];
  const double slope = double{input.scale()} * step.a / output.scale();
  switch (step.function) {
    case Function::Clamp:
      return Ramp{unit, unit, false, Clamp{std::min(step.a, step.b), step.b}.codes(output)};
    case Function::LeakyRelu:
      return Ramp{unit, multiplier(std::abs(slope)), slope < 0, all};
    case Function::Abs:
      return Ramp{unit, {-unit.mantissa, unit.exponent}, false, all};
    case Function::Affine:
      if (step.b != 0) return std::nullopt;
      return Ramp{multiplier(slope), multiplier(slope), false, all};
    default:
      return std::nullopt;
  }
}

std::vector<int64_t> Pointwise::table(const TensorType& input, const TensorType& output) const {
  THIMBLE_ASSERT(input.dtype == DType::Int8);
  const std::optional<Ramp> lines = ramp(input, output);
  const bool as_tflite = tflite_arithmetic && steps.size() == 1 && output.dtype == DType::Int8;
  std::vector<int64_t> codes;
  for (int32_t code = INT8_MIN; code <= INT8_MAX; ++code) {
    const int32_t x = code - input.zero_point();
    std::optional<int64_t> result;
    if (lines) {
      result = ramp_code(*lines, x, output.zero_point());
    } else if (as_tflite) {
      result = tflite_code(steps[0].function, x, input, output);
    }
    codes.push_back(
        result ? *result : output.quantize(static_cast<float>((*this)(double{input.scale()} * x))));
  }
  return codes;
}

std::vector<int16_t> Pointwise::segments(const TensorType& input, const TensorType& output) const {
  constexpr double kWidth = 65536.0 / fixed_point::kSegments;
  const double unit = output.dtype == DType::Int8 ? 256 : 1;
  const double highest = unit * static_cast<double>(highest_value(output.dtype));
  const auto code_at = [&](double segment) {
    const double real = (*this)(input.scale() * (segment * kWidth - 32768 - input.zero_point()));
    const double centred = std::isnan(real) ? 0 : real / output.scale();
    return std::clamp(unit * (centred + output.zero_point()), -32768.0, highest);
  };
  // How far the function lies above a segment's chord at its middle.
  const auto bulge = [&](int i) { return code_at(i + 0.5) - (code_at(i) + code_at(i + 1)) / 2; };
  std::vector<int16_t> ends;
  for (int i = 0; i <= fixed_point::kSegments; ++i) {
    // Moving an end by 2/3 of the bulge minimizes the squared error. Taking the smaller neighbour's
    // keeps a kink or a pole from spoiling the segment beside it.
    const double before = bulge(i - 1);
    const double after = bulge(i);
    const double shared = std::clamp(before, std::min(after, 0.0), std::max(after, 0.0));
    ends.push_back(static_cast<int16_t>(
        std::clamp(std::round(code_at(i) + shared * 2 / 3), -32768.0, highest)));
  }
  return ends;
}

// Trying every code takes milliseconds, and the reference asks again for each sample. So answers
// are remembered.
std::vector<Piece> Pointwise::pieces(const TensorType& input, const TensorType& output) const {
  THIMBLE_ASSERT(input.dtype == DType::Int16);
  constexpr size_t kMostRemembered = 4096;
  const std::tuple key{attributes(),   input.scale(),       input.zero_point(),
                       output.scale(), output.zero_point(), output.dtype};
  static std::mutex mutex;
  static std::map<std::remove_const_t<decltype(key)>, std::vector<Piece>> known;
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(key); found != known.end()) return found->second;
  if (known.size() == kMostRemembered) known.clear();
  return known.emplace(key, pieces_if_needed(*this, input, output)).first->second;
}

void Pointwise::evaluate_integer(Inputs inputs, Outputs outputs) const {
  const TensorType& input = inputs[0].type();
  const TensorType output = outputs[0].type();
  std::vector<int64_t> codes = inputs[0].integers();
  if (const std::optional<Ramp> lines = ramp(input, output)) {
    for (int64_t& code : codes) {
      code = ramp_code(*lines, code - input.zero_point(), output.zero_point());
    }
  } else if (input.dtype == DType::Int8) {
    const std::vector<int64_t> results = table(input, output);
    for (int64_t& code : codes) code = results[code - INT8_MIN];
  } else if (const std::vector<Piece> fitted = pieces(input, output); !fitted.empty()) {
    for (int64_t& code : codes) code = evaluate_pieces(fitted, code);
  } else {
    const std::vector<int16_t> ends = segments(input, output);
    for (int64_t& code : codes) code = segment_code(ends, code, output.dtype);
  }
  outputs[0] = Array::from_integers(output, codes);
}

}  // namespace thimble
