// Armv6-M's MatmulLines routine (device/armv6m/matmul.h): four tiled lines by one streamed line.
//
// Without their zero points the operands have nine bits, too many for two products in a multiply.
// The tile holds a word for each value, the lines' in turn.

#include <array>

#include "compiler/lower/matrix/armv6m/rescale.h"
#include "compiler/lower/matrix/thumb/family.h"

namespace thimble::armv6m {
namespace {

constexpr std::array kLineSums = {r8, r10, r11, r9};

// From r0 to the tile at r3, which it leaves at the tile's end.
void write_line_copy(Code& code, const thumb::LinesShape& shape) {
  code.add(r2, r3, 4 * shape.tiled_lines * shape.depth);
  code << movs(r1, 0);
  code.loop_while(ne, shape.depth, [&] {
    for (int64_t line = 0; line < shape.tiled_lines; ++line) {
      const Reg value = r4 + line;
      if (line > 0) code.set(value, line * shape.tiled_line_step);
      code << ldrsb(value, r0[line > 0 ? value : r1]);
      code.add(value, -shape.tiled_zero_point);
    }
    code << stm(r3, consecutive(r4, shape.tiled_lines));
    code.add(r0, shape.tiled_depth_step, r4);
    code << cmp(r3, r2);
  });
}

void write_line_steps(Code& code, const thumb::LinesShape& shape, int64_t count) {
  for (int64_t k = 0; k < count; ++k) {
    code << ldrb(r2, r0[k]) << sxtb(r2, r2);
    code.add(r2, -shape.streamed_zero_point);
    code << ldm(r1, consecutive(r4, shape.tiled_lines));
    for (int64_t line = 0; line < shape.tiled_lines; ++line)
      code << muls(r4 + line, r2, r4 + line) << add(kLineSums[line], kLineSums[line], r4 + line);
  }
  code.add(r0, count);
}

}  // namespace

std::optional<thumb::LinesCode> write_lines(const Target& target, const thumb::LinesShape& shape) {
  if (shape.output.dtype == DType::Int16) return write_half_lines(target, shape);
  constexpr int64_t kMostSteps = 32;  // as far as `ldrb` reaches
  const auto rescale = Rescale::plan(shape.output, Sums::High);
  if (!rescale) return std::nullopt;
  const auto sums = std::span(kLineSums).first(shape.tiled_lines);
  Code code(target, "r0 and r12 streamed line, r1 tile, r2 its value, r4-r7 products, r8-r11 sums");
  const Mem tile = code.slot();
  const Mem output = code.slot();
  code << mov(r12, r1) << str(r2, output) << str(r3, tile);
  write_line_copy(code, shape);
  const int64_t body = code.steps_per_pass(
      shape.depth, shape.calls * shape.streamed_lines, 2, [&] { write_line_steps(code, shape, 1); },
      kMostSteps);
  code.count_down(code.slot(), shape.streamed_lines, [&] {
    code << mov(r0, r12) << ldr(r1, tile) << movs(r2, 0);
    for (const Reg sum : sums) code << mov(sum, r2);
    code.count_down(r3, shape.depth / body, [&] { write_line_steps(code, shape, body); });
    write_line_steps(code, shape, shape.depth % body);
    code << mov(r12, r0) << ldr(r7, output);
    code.add(r0, r7, shape.output_streamed_step);
    code << str(r0, output);
    rescale->load(code, {});
    rescale->finish_all(code, sums, shape.output_tiled_step);
  });
  return thumb::LinesCode{code.finish("matmul", "armv6m::MatmulLines"),
                          4 * shape.tiled_lines * shape.depth};
}

}  // namespace thimble::armv6m
