// Armv6-M's MatmulLines routine (device/armv6m/matmul.h) for 16-bit operands.
//
// Where a sum may pass 32 bits it is kept twice, with no carries: wrapped, and as the sum of its
// products' upper halves. Those differ by the sum of the lower halves, which is below 2^32.

#include <array>

#include "compiler/lower/matrix/armv6m/rescale.h"
#include "compiler/lower/matrix/thumb/family.h"

namespace thimble::armv6m {
namespace {

constexpr std::array kWrappedSums = {r8, r10, r11, r9};
constexpr std::array kUpperSums = {r6, r7, r12, lr};

// From r0 to the tile at r3: a word for each value, the lines' in turn.
void copy_half_lines(Code& code, const thumb::LinesShape& shape) {
  code.add(r2, r3, 4 * shape.tiled_lines * shape.depth);
  code.loop_while(ne, shape.depth, [&] {
    for (int64_t line = 0; line < shape.tiled_lines; ++line) {
      code.set(r4 + line, line * shape.tiled_line_step);
      code << ldrsh(r4 + line, r0[r4 + line]);
    }
    code << stm(r3, consecutive(r4, shape.tiled_lines));
    code.add(r0, shape.tiled_depth_step, r4);
    code << cmp(r3, r2);
  });
}

void write_half_steps(Code& code, int64_t lines, bool wide, int64_t count) {
  const int64_t together = wide ? 2 : 4;
  for (int64_t k = 0; k < count; ++k) {
    code << ldrh(r2, r0[2 * k]) << sxth(r2, r2);
    for (int64_t line = 0; line < lines; ++line) {
      const Reg product = r4 + line % together;
      if (product == r4) code << ldm(r1, consecutive(r4, std::min(together, lines - line)));
      code << muls(product, r2, product) << add(kWrappedSums[line], kWrappedSums[line], product);
      if (wide)
        code << asrs(product, product, 16) << add(kUpperSums[line], kUpperSums[line], product);
    }
  }
  code.add(r0, 2 * count);
}

// The product of a sum and a 15-bit mantissa is taken in three parts, of which the lower two only
// carry into the top one. `dropped` is the width of the middle one.
struct WideFactor {
  static std::optional<WideFactor> of(const thumb::Filter& channel) {
    const int shift = 15 - channel.multiplier.exponent;
    const int dropped = std::min(shift - 17, 15);
    const int64_t mantissa = channel.multiplier.short_mantissa();
    if (dropped < 1 ||
        ((channel.sums.bound() >> (16 + dropped)) + 2) * std::abs(mantissa) > 1 << 30)
      return std::nullopt;
    return WideFactor{mantissa, dropped, shift - 16 - dropped};
  }

  // From the wrapped sum in r1 and the upper one in r0 to the product, before `shift`, in r0. r3 is
  // the mantissa.
  void multiply(Code& code) const {
    code << lsls(r2, r0, 16) << subs(r1, r1, r2) << lsrs(r2, r1, 16) << adds(r0, r0, r2)
         << uxth(r1, r1) << muls(r1, r3, r1) << asrs(r1, r1, 16);
    code << lsls(r2, r0, 32 - dropped) << lsrs(r2, r2, 32 - dropped) << muls(r2, r3, r2)
         << adds(r1, r1, r2) << asrs(r1, r1, dropped);
    code << asrs(r0, r0, dropped) << muls(r0, r3, r0) << adds(r0, r0, r1);
  }

  int64_t mantissa;
  int dropped;
  int shift;
};

}  // namespace

std::optional<thumb::LinesCode> write_half_lines(const Target& target,
                                                 const thumb::LinesShape& shape) {
  // As far as `ldrh` reaches, and as many lower halves as a word sums.
  constexpr int64_t kMostSteps = 32, kMostDepth = 65535;
  const auto narrow = Rescale::plan(shape.output, Sums::High);
  const auto wide = narrow ? std::nullopt : WideFactor::of(shape.output.channels[0]);
  if ((!narrow && !wide) || shape.depth > kMostDepth || shape.tiled_zero_point != 0 ||
      shape.streamed_zero_point != 0 || shape.output.zero_point != 0)
    return std::nullopt;
  const int64_t lines = shape.tiled_lines;
  Code code(target, "r0 streamed line, r1 tile, r2 its value, r3 passes, then products and sums");
  const Mem tile = code.slot(), streamed = code.slot(), output = code.slot(), upper = code.slot(2);
  code << str(r1, streamed) << str(r2, output) << str(r3, tile);
  copy_half_lines(code, shape);
  const auto steps = [&](int64_t count) { write_half_steps(code, lines, !narrow, count); };
  const int64_t body = code.steps_per_pass(shape.depth, shape.calls * shape.streamed_lines, 2,
                                           [&] { steps(1); }, {.most = kMostSteps / 2});
  code.count_down(code.slot(), shape.streamed_lines, [&] {
    code << ldr(r0, streamed) << ldr(r1, tile) << movs(r2, 0);
    for (int64_t line = 0; line < lines; ++line) {
      code << mov(kWrappedSums[line], r2);
      if (wide) code << mov(kUpperSums[line], r2);
    }
    code.count_down(r3, shape.depth / body, [&] { steps(body); });
    steps(shape.depth % body);
    if (wide) code << str(r6, upper) << str(r7, upper + 4);
    code << str(r0, streamed) << ldr(r7, output);
    code.add(r0, r7, shape.output_streamed_step);
    code << str(r0, output);
    if (narrow) {
      narrow->load(code, {});
      return narrow->finish_all(code, std::span(kWrappedSums).first(lines),
                                shape.output_tiled_step);
    }
    code.set(r3, wide->mantissa);
    Rescale::load_clamp(code, shape.output.clamp);
    for (int64_t line = 0; line < lines; ++line) {
      code << (line < 2 ? ldr(r0, upper + 4 * line) : mov(r0, kUpperSums[line]))
           << mov(r1, kWrappedSums[line]);
      wide->multiply(code);
      code << asrs(r0, r0, wide->shift);
      Rescale::round_and_clamp(code);
      if (line > 0) code.add(r7, shape.output_tiled_step, r1);
      code << strh(r0, r7[0]);
    }
  });
  return thumb::LinesCode{code.finish("matmul", "armv6m::MatmulLines"), 4 * lines * shape.depth};
}

}  // namespace thimble::armv6m
