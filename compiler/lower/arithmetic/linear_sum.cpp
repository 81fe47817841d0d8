#include "compiler/lower/arithmetic/linear_sum.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/ops/support/fixed_point.h"

namespace thimble::arithmetic {
namespace {

constexpr int kCodeCount = 256;
constexpr int64_t kBeyondAnySum = int64_t{1} << 40;

// For each code from -128 up, and one more, the least sum that gives that code or a higher one.
using Thresholds = std::array<int64_t, kCodeCount + 1>;

// Every sum reaches the clamp's lowest code, and none passes its highest.
template <typename Least>
Thresholds thresholds_within(CodeRange clamp, const Least& least) {
  Thresholds result{};
  for (int code = INT8_MIN; code <= INT8_MAX + 1; ++code) {
    result[code - INT8_MIN] = code <= clamp.lowest   ? -kBeyondAnySum
                              : code > clamp.highest ? kBeyondAnySum
                                                     : least(code);
  }
  return result;
}

// The reference rescales each operand, adds the two, and rescales their sum. That last step never
// falls as the sum rises, so three short tables give the output for every pair.
class ReferenceSum {
 public:
  ReferenceSum(const Binary::Scaling& scaling, const TensorType& a, const TensorType& b,
               int32_t zero_point, CodeRange clamp)
      : clamp_(clamp) {
    for (int64_t i = 0; i < kCodeCount; ++i) {
      const auto aligned = [&](const TensorType& type, const Multiplier& factor) {
        return fixed_point::rescale((i + INT8_MIN - type.zero_point()) << scaling.shift, factor);
      };
      a_terms_[i] = aligned(a, scaling.a);
      b_terms_[i] = (scaling.subtracts ? -1 : 1) * aligned(b, scaling.b);
    }
    thresholds_ = thresholds_within(clamp, [&](int code) {
      // No term reaches half of this.
      const int64_t reach = int64_t{kCodeCount} << scaling.shift;
      int64_t below = -reach - 1;
      for (int64_t step = reach; step > 0; step /= 2) {
        if (fixed_point::rescale(below + step, scaling.output) < code - zero_point) below += step;
      }
      return below + 1;
    });
  }

  // Each pair bounds the offset from both sides. The form, if some offset satisfies them all. The
  // offset that it comes with is an estimate, which only speeds the search for each pair's output.
  std::optional<LinearSum> with_exact_offset(LinearSum form) const {
    const Thresholds linear =
        thresholds_within(clamp_, [&](int code) { return int64_t{code} << form.shift; });
    const int64_t reach =
        128 * (std::abs(int64_t{form.a_weight}) + std::abs(int64_t{form.b_weight}));
    int64_t lowest = INT32_MIN + reach;
    int64_t highest = INT32_MAX - reach;
    for (int64_t a = 0; a < kCodeCount && lowest <= highest; ++a) {
      for (int64_t b = 0; b < kCodeCount; ++b) {
        const int64_t sum = (a + INT8_MIN) * form.a_weight + (b + INT8_MIN) * form.b_weight;
        const int64_t terms = a_terms_[a] + b_terms_[b];
        int64_t output =
            std::clamp<int64_t>((sum + form.offset) >> form.shift, clamp_.lowest, clamp_.highest) -
            INT8_MIN;
        while (terms < thresholds_[output]) --output;
        while (terms >= thresholds_[output + 1]) ++output;
        lowest = std::max(lowest, linear[output] - sum);
        highest = std::min(highest, linear[output + 1] - 1 - sum);
      }
    }
    if (lowest > highest) return std::nullopt;
    form.offset = static_cast<int32_t>(lowest);
    return form;
  }

 private:
  CodeRange clamp_;
  std::array<int32_t, kCodeCount> a_terms_{};
  std::array<int32_t, kCodeCount> b_terms_{};
  Thresholds thresholds_{};
};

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

  const ReferenceSum reference(scaling, a, b, output.zero_point(), op.limits(output));
  const auto offset = static_cast<int32_t>(std::ldexp(centre + 0.5, shift));
  const auto weight = [&](int side) {
    return static_cast<int32_t>(std::llround(std::ldexp(ratios.at(side), shift)));
  };
  for (const int a_step : {0, -1, 1}) {
    for (const int b_step : {0, -1, 1}) {
      const auto form =
          reference.with_exact_offset({weight(0) + a_step, weight(1) + b_step, offset, shift});
      if (form) return form;
    }
  }
  return std::nullopt;
}

}  // namespace thimble::arithmetic
