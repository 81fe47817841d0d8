#include "compiler/lower/arithmetic/linear_sum.h"

#include <array>
#include <cmath>
#include <numeric>

namespace thimble::arithmetic {
namespace {

// The reference's output for each pair of codes, `a` varying slowest.
Array all_sums(const Binary& op, const TensorType& a, const TensorType& b,
               const TensorType& output) {
  std::vector<int64_t> codes(256);
  std::iota(codes.begin(), codes.end(), INT8_MIN);
  const std::array inputs{Array::from_integers(a.with_shape({256, 1}), codes),
                          Array::from_integers(b.with_shape({256}), codes)};
  Array result(output.with_shape({256, 256}));
  op.evaluate_integer(inputs, {&result, 1});
  return result;
}

// Each pair bounds the offset from both sides. The form, if some offset satisfies them all.
std::optional<LinearSum> with_offset(LinearSum form, const int8_t* expected, CodeRange clamp) {
  // The least sum that gives each code or more; the clamp's ends bound nothing.
  constexpr int64_t kFar = int64_t{1} << 40;
  std::array<int64_t, 257> thresholds{};
  for (int code = INT8_MIN; code <= INT8_MAX + 1; ++code) {
    const int64_t least = int64_t{code} << form.shift;
    thresholds[code - INT8_MIN] = code <= clamp.lowest   ? -kFar
                                  : code > clamp.highest ? kFar
                                                         : least;
  }
  const int64_t reach = 128 * (std::abs(int64_t{form.a_weight}) + std::abs(int64_t{form.b_weight}));
  int64_t lowest = INT32_MIN + reach;
  int64_t highest = INT32_MAX - reach;
  const int64_t* threshold = &thresholds[-INT8_MIN];
  for (int64_t a = INT8_MIN; a <= INT8_MAX && lowest <= highest; ++a) {
    for (int64_t b = INT8_MIN; b <= INT8_MAX; ++b, ++expected) {
      const int64_t sum = a * form.a_weight + b * form.b_weight;
      lowest = std::max(lowest, threshold[*expected] - sum);
      highest = std::min(highest, threshold[*expected + 1] - 1 - sum);
    }
  }
  if (lowest > highest) return std::nullopt;
  form.offset = static_cast<int32_t>(lowest);
  return form;
}

}  // namespace

std::optional<LinearSum> fit_linear_sum(const Binary& op, const TensorType& a, const TensorType& b,
                                        const TensorType& output) {
  const auto is_int8 = [](const TensorType& type) {
    return type.dtype == DType::Int8 && type.is_quantized();
  };
  if (op.kind > Binary::Kind::Sub || !is_int8(a) || !is_int8(b) || !is_int8(output))
    return std::nullopt;
  const Binary::Scaling scaling = op.scaling(a, b, output);
  const auto ratio = [&](const Multiplier& side) {
    return std::ldexp(static_cast<double>(side.mantissa) * scaling.output.mantissa,
                      side.exponent + scaling.output.exponent + scaling.shift - 62);
  };
  const std::array ratios{ratio(scaling.a),
                          scaling.subtracts ? -ratio(scaling.b) : ratio(scaling.b)};
  // The largest output before the clamp decides how many fractional bits there is room for.
  const double centre =
      output.zero_point() - ratios[0] * a.zero_point() - ratios[1] * b.zero_point();
  const double largest = std::abs(centre) + 128 * (std::abs(ratios[0]) + std::abs(ratios[1])) + 2;
  const int shift = std::min(30 - std::ilogb(largest), 24);
  if (shift < 2) return std::nullopt;

  const Array expected = all_sums(op, a, b, output);
  const auto weight = [&](int side) {
    return static_cast<int32_t>(std::llround(std::ldexp(ratios.at(side), shift)));
  };
  for (const int a_step : {0, -1, 1}) {
    for (const int b_step : {0, -1, 1}) {
      const auto form = with_offset({weight(0) + a_step, weight(1) + b_step, 0, shift},
                                    expected.values<int8_t>().data(), op.limits(output));
      if (form) return form;
    }
  }
  return std::nullopt;
}

}  // namespace thimble::arithmetic
