// Armv6-M's MatmulLines routine (device/armv6m/matmul.h): four tiled lines by one streamed line.
//
// Without their zero points the operands have nine bits, too many for two products in a multiply.
// The tile holds a word for each value, the lines' in turn.

#include "compiler/lower/matrix/thumb/matmul.h"

#include <array>

#include "compiler/lower/matrix/armv6m/lowerings.h"
#include "compiler/lower/matrix/armv6m/rescale.h"

namespace thimble::armv6m {
namespace {

constexpr std::array<std::string_view, 4> kLineSums = {"r8", "r9", "r10", "r11"};
constexpr int64_t kLineUnroll = 8;

// "r4, r5": a register for each line.
std::string line_registers(int64_t lines) {
  return std::string("r4, r5, r6, r7").substr(0, 4 * lines - 2);
}

// From r0 to the tile at r3, which it leaves at the tile's end. Returns the cycles.
int64_t write_line_copy(Writer& code, const thumb::LinesShape& shape) {
  code.set("r2", 4 * shape.tiled_lines * shape.depth);
  code("adds r2, r2, r3");
  code("movs r1, #0");
  const int top = code.here();
  const int64_t start = code.cycles();
  for (int64_t line = 0; line < shape.tiled_lines; ++line) {
    const std::string value = fmt::format("r{}", 4 + line);
    if (line > 0) code.set(value, line * shape.tiled_line_step);
    code("ldrsb {}, [r0, {}]", value, line > 0 ? value : "r1");
    code.add(value, -shape.tiled_zero_point, {});
  }
  code("stm r3!, {{{}}}", line_registers(shape.tiled_lines));
  code.add("r0", shape.tiled_depth_step, "r4");
  code("cmp r3, r2");
  code.repeat_unless_equal(top);
  return shape.depth * (code.cycles() - start);
}

void write_line_steps(Writer& code, const thumb::LinesShape& shape, int64_t count) {
  for (int64_t k = 0; k < count; ++k) {
    code("ldrb r2, [r0, #{}]", k);
    code("sxtb r2, r2");
    code.add("r2", -shape.streamed_zero_point, {});
    code("ldm r1!, {{{}}}", line_registers(shape.tiled_lines));
    for (int64_t line = 0; line < shape.tiled_lines; ++line) {
      code("muls r{0}, r2, r{0}", 4 + line);
      code("add {}, r{}", kLineSums[line], 4 + line);
    }
  }
  code.add("r0", count, {});
}

std::optional<thumb::LinesCode> write_lines(const thumb::LinesShape& shape) {
  const auto rescale = Rescale::plan(shape.output);
  if (!rescale) return std::nullopt;
  const auto sums = std::span(kLineSums).first(shape.tiled_lines);
  Writer code;
  const int64_t tile = code.reserve();
  const int64_t output = code.reserve();
  const int64_t left = code.reserve();
  code("mov r12, r1");
  code.store("r2", output);
  code.store("r3", tile);
  int64_t cycles = Writer::kCallCycles + 20 + write_line_copy(code, shape);
  code.set("r0", shape.streamed_lines);
  code.store("r0", left);

  const int top = code.here();
  const int64_t start = code.cycles();
  int64_t repeated = 0;
  code("mov r0, r12");
  code.load("r1", tile);
  code("movs r2, #0");
  for (const std::string_view sum : sums) code("mov {}, r2", sum);
  if (const int64_t turns = shape.depth / kLineUnroll; turns > 0) {
    code.set("r3", turns);
    const int depth_top = code.here();
    const int64_t before = code.cycles();
    write_line_steps(code, shape, kLineUnroll);
    code("subs r3, #1");
    code.repeat_unless_equal(depth_top);
    repeated = (turns - 1) * (code.cycles() - before);
  }
  write_line_steps(code, shape, shape.depth % kLineUnroll);
  code("mov r12, r0");
  code.load("r7", output);
  code("movs r0, r7");
  code.add("r0", shape.output_streamed_step, "r1");
  code.store("r0", output);
  rescale->load(code, {});
  rescale->finish_all(code, sums, false, shape.output_tiled_step);
  code.repeat_counting(top, left, "r0");
  cycles += shape.streamed_lines * (code.cycles() - start + repeated);
  return thumb::LinesCode{
      code.finish("r0 and r12 streamed line, r1 tile, r2 its value, r4-r7 products, r8-r11 sums"),
      4 * shape.tiled_lines * shape.depth, cycles};
}

}  // namespace

Lowering lower_matmul(const Layer& layer) {
  if (layer.input().dtype != DType::Int8) return unsupported_sums();
  return thumb::lower_matmul(layer, std::ssize(kLineSums), write_lines);
}

}  // namespace thimble::armv6m
