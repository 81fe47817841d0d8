#include "compiler/lower/arithmetic/narrow_product.h"

#include "compiler/lower/elementwise.h"
#include "compiler/machine/code.h"
#include "compiler/ops/binary.h"

namespace thimble::arithmetic {

std::optional<Routine> narrow_product(const Layer& layer, InstructionSet set,
                                      const lanes::LoopShape& shape) {
  using namespace machine;
  constexpr int64_t kLanes = 8;
  const auto& op = layer.op<Binary>();
  const TensorType& output = layer.output();
  const auto is_bytes = [](const lanes::Stream& each) {
    return each.dtype == DType::Int8 && each.steps;
  };
  if (set != InstructionSet::Helium || op.kind != Binary::Kind::Mul ||
      !std::ranges::all_of(shape.streams, is_bytes) ||
      (shape.length != 0 ? shape.length : row_size(output)) % kLanes != 0)
    return std::nullopt;
  const Multiplier factor = op.scaling(layer.input(0), layer.input(1), output).output;
  const int shift = -factor.exponent;
  if (shift < 1 || shift > 16) return std::nullopt;
  const CodeRange clamp = op.limits(output);
  const bool is_clamped = clamp.lowest > INT8_MIN || clamp.highest < INT8_MAX;

  Code code(layer.target,
            "r0 and r2 the operands, r1 the output, r3 the count; r4 to r6 zero points, r7 the "
            "factor, r8 one; q6 and q7 the clamp",
            Aliasing::Trailing);
  code.set(r4, layer.input(0).zero_point());
  code.set(r5, layer.input(1).zero_point());
  code.set(r6, output.zero_point());
  code.set(r7, factor.mantissa);
  code.set(r8, 1);
  if (is_clamped) {
    code << vdup(i16, q6, code.constant(clamp.lowest))
         << vdup(i16, q7, code.constant(clamp.highest));
  }
  const auto vector = [&](Vec y) {
    code << vldrb(s16, q0, r0.then(kLanes)) << vsub(i16, q0, q0, r4)
         << vldrb(s16, q1, r2.then(kLanes)) << vsub(i16, q1, q1, r5) << vmullb(s16, y, q0, q1)
         << vmullt(s16, y + 1, q0, q1);
    for (const Vec half : {y, y + 1}) {
      code << vqrdmulh(s32, half, half, r7);
      // One less where it is negative sends ties away from zero, unless the clamp removes those.
      if (clamp.lowest < output.zero_point()) code << vqdmlah(s32, half, half, r8);
    }
    code << vqrshrnb(s32, y, y, shift) << vqrshrnt(s32, y, y + 1, shift) << vqadd(s16, y, y, r6);
    is_clamped ? code << vmax(s16, y, y, q6) << vmin(s16, y, y, q7) : code << vqmovnb(s16, y, y);
    code << vstrb(u16, y, r1.then(kLanes));
  };
  // Of two vectors, each hides the other's latencies.
  const auto pair = [&] {
    vector(q2);
    vector(q4);
  };
  if (shape.length == 0) {
    code << lsr(lr, r3, 4);
    code.repeat(lr, groups_of(2 * kLanes), pair, true);
    code << tst(r3, kLanes);
    code.skip_if(eq, [](int64_t count) { return count % (2 * kLanes) == 0; }, [&] { vector(q2); });
  } else {
    code.loop_while(ne, std::identity(), [&] {
      code.overlap(shape.length / (2 * kLanes), pair);
      if (shape.length % (2 * kLanes) != 0) vector(q2);
      code.add(r0, shape.streams[0].run_stride - shape.length);
      code.add(r2, shape.streams[2].run_stride - shape.length);
      code << subs(r3, r3, 1);
    });
  }
  return code.finish("narrow_product", "lanes::Map");
}

}  // namespace thimble::arithmetic
