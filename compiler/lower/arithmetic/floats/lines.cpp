// Softmax and norms, as passes over batches of lines.

#include "compiler/lower/arithmetic/floats/lowerings.h"
#include "compiler/lower/arithmetic/floats/real.h"
#include "compiler/lower/arithmetic/line_passes.h"
#include "compiler/ops/norm.h"
#include "compiler/ops/softmax.h"

namespace thimble::arithmetic {

Lowering float_softmax_by_passes(const Layer& layer, InstructionSet set, const lanes::Stream& mask,
                                 int64_t lines_together) {
  using enum LinePasses::Argument;
  const auto& op = layer.op<Softmax>();
  LinePasses passes(layer, set, {mask}, lines_together, 2);
  const int64_t greatest = passes.word(0), sum = passes.word(1);
  const auto logit = [&](Reals& f) {
    const Real x = f.multiply(f.load(kInput), op.beta);
    if (layer.node.inputs.size() == 1) return x;
    return Real(f.code.if_at_least(f.code.load(kFirst), 1, x.bits, Real(-Reals::kInfinity).bits));
  };
  passes.add_over_elements("greatest", [&](Lanes& code) {
    Reals f{code};
    f.store(kTotals, f.total(lanes::Total::Greatest, logit(f)), greatest);
  });
  passes.add_over_elements("exponentials", [&](Lanes& code) {
    Reals f{code};
    // Finite, so that a line with nothing above minus infinity has no NaN.
    const Real origin = f.max(f.load(kTotals, greatest), std::numeric_limits<float>::lowest());
    const Real distance = f.subtract(logit(f), origin);
    const Real power = f.exp_below_overflow(distance);
    f.store(kOutput, op.log ? distance : power);
    f.store(kTotals, f.total(lanes::Total::Sum, power), sum);
  });
  passes.add_over_lines("factors", [&](Lanes& code) {
    Reals f{code};
    // Only such a line sums to less than 1.
    const Real total = f.max(f.load(kTotals, sum), 1);
    f.store(kTotals, op.log ? f.log(total) : f.reciprocal(total), sum);
  });
  passes.add_over_elements("probabilities", [&](Lanes& code) {
    Reals f{code};
    const Real y = f.load(kOutput), by = f.load(kTotals, sum);
    f.store(kOutput, op.log ? f.subtract(y, by) : f.multiply(y, by));
  });
  return passes.kernel(null_pointer(), null_pointer());
}

Kernel float_norm_by_lines(const Layer& layer) {
  using enum LinePasses::Argument;
  const auto& op = layer.op<Norm>();
  const int64_t depth = layer.input().shape.back();
  const float share = 1 / static_cast<float>(depth);
  const bool centres = op.kind != Norm::Kind::Rms;
  LinePasses passes(layer, InstructionSet::Helium, {{DType::Float32}, {DType::Float32}},
                    layer.input().elements() / depth, 2);
  const int64_t sum = passes.word(0), spread = passes.word(1);
  const auto deviation = [&](Reals& f) {
    const Real x = f.load(kInput);
    return centres ? f.subtract(x, f.multiply(f.load(kTotals, sum), share)) : x;
  };
  if (centres) {
    passes.add_over_elements("sums", [&](Lanes& code) {
      Reals f{code};
      f.store(kTotals, f.total(lanes::Total::Sum, f.load(kInput)), sum);
    });
  }
  passes.add_over_elements("squares", [&](Lanes& code) {
    Reals f{code};
    const Real x = deviation(f);
    f.store(kTotals, f.total(lanes::Total::Sum, f.multiply(x, x)), spread);
  });
  passes.add_over_lines("factors", [&](Lanes& code) {
    Reals f{code};
    f.store(kTotals, f.rsqrt(f.affine(f.load(kTotals, spread), share, op.epsilon)), spread);
  });
  passes.add_over_elements("standardize", [&](Lanes& code) {
    Reals f{code};
    const Real factor = f.load(kTotals, spread);
    const Real x = f.multiply(deviation(f), factor);
    const Real weight = f.load(kFirst);
    f.store(kOutput, f.affine(x, weight, f.load(kSecond)));
  });
  return passes.kernel(layer.constant(1).value(), layer.constant(2).value());
}

}  // namespace thimble::arithmetic
