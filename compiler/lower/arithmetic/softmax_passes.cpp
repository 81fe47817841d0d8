// Four passes: each line's greatest code, the sum of its exponentials, the factor or logarithm of
// that sum, and the outputs. An int8 exponential is a look-up, which costs no more than keeping it
// would, so it is done twice. An int16 one waits in the output if it fits there.

#include "compiler/lower/arithmetic/softmax_passes.h"

#include <cmath>

#include "compiler/lower/arithmetic/lanes/functions.h"
#include "compiler/lower/arithmetic/line_passes.h"
#include "compiler/ops/softmax.h"
#include "compiler/ops/support/fixed_point.h"

namespace thimble::arithmetic {
namespace {

// The last step of a log-softmax in 32 bits. Minus the result is a magnitude in Q6.26, and the
// output is (start - (magnitude * factor >> 32)) >> shift.
struct LogForm {
  static constexpr int32_t kMargin = 1 << 16;  // a sum's logarithm can be a hair below zero

  int32_t farthest = 0;  // any greater distance gives the lowest code too
  int32_t factor = 0;
  int32_t start = 0;
  int shift = 0;

  static std::optional<LogForm> fit(const Softmax::Scaling& scaling, const TensorType& input,
                                    const TensorType& output) {
    const int64_t mantissa = scaling.output.short_mantissa();
    LogForm form{.factor = static_cast<int32_t>(mantissa << 16),
                 .shift = 25 - scaling.output.exponent};
    if (scaling.to_real.exponent < 0 || form.shift < 1 || form.shift > 30) return std::nullopt;
    const double step = std::ldexp(scaling.to_real.mantissa, scaling.to_real.exponent - 57);
    const double span = (output.zero_point() - lowest_value(output.dtype) + 2) * output.scale();
    form.farthest = static_cast<int32_t>(
        std::min(std::ceil((1.001 * span + 1e-3) / step), 2.0 * highest_value(input.dtype) + 1));
    const double largest = form.farthest * step + std::log(input.shape.back()) + 0.01;
    const int64_t start = (int64_t{output.zero_point()} << form.shift) +
                          (int64_t{1} << (form.shift - 1)) - 1 + mantissa;
    if (largest >= 64 || start > INT32_MAX || start - largest * 1024 * mantissa < INT32_MIN)
      return std::nullopt;
    // This form would round a positive tie the wrong way.
    const int64_t unit = int64_t{1} << (form.shift + 16);
    for (int64_t above = unit / 2; above < kMargin * mantissa; above += unit) {
      if (above % mantissa == 0) return std::nullopt;
    }
    form.start = static_cast<int32_t>(start);
    return form;
  }
};

class SoftmaxPasses {
 public:
  SoftmaxPasses(const Layer& layer, InstructionSet set, const lanes::Stream& mask,
                int64_t lines_together)
      : layer_(layer),
        set_(set),
        op_(layer.op<Softmax>()),
        scaling_(op_.scaling(layer.input(), layer.output())),
        passes_(layer, set, {mask}, lines_together, op_.log ? 2 : 3) {
    // An index is the code plus its line's bias. Index 0 serves the elements that are masked, or
    // too far below the greatest. With an entry for every distance, none need be brought up to it.
    constexpr int64_t kEveryDistance = 256;
    const int64_t known = std::ssize(scaling_.exponentials);
    const bool whole = layer.input().elements() >
                       layer.target.byte_price() * 4 * static_cast<double>(kEveryDistance - known);
    top_ = wide_ ? 0 : static_cast<int32_t>(whole ? kEveryDistance : known);
  }

  Lowering lower() {
    if (wide_ && scaling_.sum_bits > 16) return Refusal{"needs fewer than 2^16 int16 a line"};
    if (depth_ >= 1 << 21) return Refusal{"needs fewer than 2^21 elements a line"};
    const auto form = LogForm::fit(scaling_, layer_.input(), layer_.output());
    if (op_.log && !form) return Refusal{"needs logarithms above -64, at an ordinary scale"};
    // A DSP's packed lanes are all of one width.
    const bool packs = !masked_ || !wide_ || set_ == InstructionSet::Helium;
    passes_.add_over_elements(
        "greatest", [&](Lanes& code) { find_greatest(code); },
        packs ? lanes::bits_of(layer_.input().dtype) : 32);
    passes_.add_over_elements("sum_powers", [&](Lanes& code) { sum_powers(code); });
    if (op_.log) {
      passes_.add_over_lines("logarithms", [&](Lanes& code) {
        const Lane logarithm = lanes::logarithm(code, load_sum(code), scaling_.sum_bits);
        code.store(kTotals, code(Add, logarithm, LogForm::kMargin), passes_.word(1));
      });
      passes_.add_over_elements("subtract", [&](Lanes& code) { subtract(code, *form); });
    } else {
      passes_.add_over_lines("inverses", [&](Lanes& code) { invert(code); });
      passes_.add_over_elements("normalize", [&](Lanes& code) { normalize(code); });
    }
    return passes_.kernel(null_pointer(), tables());
  }

 private:
  using enum LinePasses::Argument;
  static constexpr int kMask = kFirst;
  static constexpr int kTable = kSecond;

  Array tables() const {
    if (wide_) {
      std::vector<int16_t> ends = Softmax::exp_segments();
      if (!op_.log) std::ranges::copy(Softmax::reciprocal_segments(), std::back_inserter(ends));
      return table(ends);
    }
    std::vector<int32_t> rising(top_ + 1);
    std::ranges::copy(scaling_.exponentials, rising.rbegin());
    return table(rising);
  }

  Lane unless_masked(Lanes& code, Lane x, int32_t otherwise) const {
    return masked_ ? code.if_at_least(code.load(kMask), 1, x, otherwise) : x;
  }

  void find_greatest(Lanes& code) const {
    const Lane x = unless_masked(code, code.load(kInput), -reach_ / 2 - 1);
    code.store(kTotals, code(Subtract, top_, code.total(lanes::Total::Greatest, x)));
  }

  Lane power(Lanes& code) const {
    const Lane x = code.load(kInput);
    const Lane bias = code.load(kTotals);
    if (!wide_ && !masked_ && top_ > reach_)
      return code.within(code.look_up(kTable, DType::Int32, x, bias), {0, INT32_MAX});
    const Lane kept = masked_ ? code.within(code.load(kMask), {0, 1}) : 1;
    Lane index = code.within(code(Add, x, bias), {top_ - reach_, top_ + (masked_ ? reach_ : 0)});
    if (wide_) index = code(Add, code.rescale(index, reach_, scaling_.to_segments), reach_);
    index = code(Multiply, code(PositivePart, index), kept);
    return wide_
               ? code(Multiply, code.within(code.interpolate(index, kTable), {0, INT16_MAX}), kept)
               : code.within(code.look_up(kTable, DType::Int32, index), {0, INT32_MAX});
  }

  void sum_powers(Lanes& code) const {
    const Lane x = power(code);
    if (keeps_powers_) code.store(kOutput, x);
    const int shift = wide_ ? 0 : scaling_.sum_bits;
    Lane sum = code.total(lanes::Total::Sum, x, shift);
    if (!wide_ && depth_ >= int64_t{1} << shift) {
      // It saturates. A coarse sum tells whether the word has wrapped.
      const Lane coarse = code.total(lanes::Total::Sum, code(ShiftRight, x, shift + 10));
      sum = code.if_at_least(coarse, 1 << 21, INT32_MAX, code.if_at_least(sum, 0, sum, INT32_MAX));
    }
    code.store(kTotals, sum, passes_.word(1));
  }

  // A line that is wholly masked sums to zero, and any modest sum will do for it.
  Lane load_sum(Lanes& code) const {
    const Lane sum = code.within(code.load(kTotals, passes_.word(1)), {0, INT32_MAX});
    return masked_ ? code.if_at_least(sum, 1, sum, 1 << 20) : sum;
  }

  static Lane wide_reciprocal(Lanes& code, Lane sum) {
    const Lane normal = code(ShiftLeft, sum, code(LeadingZeros, sum));
    const Lane fraction = code(ShiftRightRoundingUnsigned, normal, 15, -65536);
    return code.interpolate(code(Minimum, fraction, UINT16_MAX), kTable,
                            fixed_point::kSegments + 1);
  }

  void invert(Lanes& code) const {
    const Lane sum = load_sum(code);
    const int exponent = scaling_.output.exponent - scaling_.sum_bits - (scale_is_power_ ? 1 : 0);
    // Minus the shift to the right, as a vector takes it. Stored first, it frees its register.
    code.store(kTotals, code(Add, code(LeadingZeros, sum), exponent - (wide_ ? 30 : 31)),
               passes_.word(2));
    const Lane mantissa =
        wide_ ? wide_reciprocal(code, sum) : lanes::reciprocal(code, sum).mantissa;
    code.store(kTotals,
               scale_is_power_ ? mantissa : code(MultiplyHigh, mantissa, scaling_.output.mantissa),
               passes_.word(1));
  }

  void normalize(Lanes& code) const {
    const lanes::Bounds factors = wide_ ? lanes::Bounds{0, INT16_MAX}
                                        : lanes::Bounds{scale_is_power_ ? 1 << 30 : 0, INT32_MAX};
    const Lane factor = code.within(code.load(kTotals, passes_.word(1)), factors);
    const Lane x = keeps_powers_ ? code.within(code.load(kOutput), {0, INT16_MAX}) : power(code);
    const Lane product = code(wide_ ? Multiply : MultiplyHigh, x, factor);
    const int32_t zero_point = layer_.output().zero_point();
    const Lane shift = code(Subtract, 0, code.load(kTotals, passes_.word(2)));
    const Lane y = code(ShiftRightRounding, product, shift, zero_point);
    code.clamp_and_store(kOutput, code.within(y, {zero_point, INT32_MAX}),
                         lanes::whole_range(layer_.output().dtype));
  }

  void subtract(Lanes& code, const LogForm& form) const {
    const Lane bias = code(Add, code.load(kTotals), -top_);
    const Lane below =
        code.within(code(Add, code.load(kInput), bias), {-reach_, masked_ ? reach_ : 0});
    // The clamp keeps the magnitude within its word.
    const double step = std::ldexp(scaling_.to_real.mantissa, scaling_.to_real.exponent - 57);
    const bool fits = reach_ * step + std::log(depth_) < 31 && layer_.output().zero_point() >= 0;
    const Lane near = fits ? below : code(Maximum, below, -form.farthest);
    const int64_t to_real = int64_t{scaling_.to_real.mantissa} << scaling_.to_real.exponent;
    const Lane fine = code(MultiplyHigh, near, static_cast<int32_t>(to_real & INT32_MAX));
    const Lane coarse = code(Affine, near, static_cast<int32_t>(-(to_real >> 31)),
                             code.load(kTotals, passes_.word(1)));
    Lane y =
        code(Subtract, form.start, code(UnsignedTop, code(Subtract, coarse, fine), form.factor));
    const CodeRange codes = lanes::whole_range(layer_.output().dtype);
    const bool cuts_off = scaling_.cutoff <= form.farthest;
    if (!cuts_off && !masked_) return code.clamp_and_store(kOutput, y, codes, form.shift);
    y = code(ShiftRight, y, form.shift);
    if (cuts_off) y = code.if_at_least(below, 1 - scaling_.cutoff, y, codes.lowest);
    code.clamp_and_store(kOutput, unless_masked(code, y, codes.lowest), codes);
  }

  const Layer& layer_;
  InstructionSet set_;
  const Softmax& op_;
  Softmax::Scaling scaling_;
  LinePasses passes_;
  int64_t depth_ = layer_.input().shape.back();
  bool wide_ = layer_.input().dtype == DType::Int16;
  bool masked_ = layer_.node.inputs.size() > 1;
  bool keeps_powers_ = wide_ && !op_.log && layer_.output().dtype == DType::Int16;
  bool scale_is_power_ = scaling_.output.mantissa == 1 << 30;
  int32_t reach_ = wide_ ? UINT16_MAX : UINT8_MAX;  // the greatest distance
  int32_t top_ = 0;                                 // the index of a line's greatest element
};

}  // namespace

Lowering softmax_by_passes(const Layer& layer, InstructionSet set, const lanes::Stream& mask,
                           int64_t lines_together) {
  return SoftmaxPasses(layer, set, mask, lines_together).lower();
}

}  // namespace thimble::arithmetic
