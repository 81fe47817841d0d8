// The DSP's MatmulLines routine (device/armv6m/matmul.h): two tiled lines by two streamed ones.
//
// The tile holds the lines' words in turn, and a whole word for each value past the last four. The
// streamed zero point times a tiled line's sum is where that line's sums start. 16-bit operands
// have no zero points, and are summed in 64 bits.

#include "compiler/lower/matrix/thumb/matmul.h"

#include <array>
#include <utility>

#include "compiler/lower/matrix/dsp/lowerings.h"
#include "compiler/lower/matrix/dsp/rescale.h"

namespace thimble::dsp {
namespace {

constexpr int64_t kLinesAtOnce = 2;
// The depth of a loop's body, and up to which there is no loop.
constexpr int64_t kCopyDepth = 16;
constexpr int64_t kProductDepth = 32;

class LinesWriter {
 public:
  LinesWriter(const thumb::LinesShape& shape, std::optional<Rescale> rescale, Pipeline pipeline)
      : shape_(shape),
        pipeline_(pipeline),
        rescale_(std::move(rescale)),
        bytes_(byte_size(shape.output.dtype)) {}

  thumb::LinesCode write() {
    code_.comment("r0 input, r1 tile, r2-r5 operands, r6-r12 and lr sums");
    code_("push {{r4-r11, lr}}");
    code_("sub sp, #{}", int{kFrameBytes});
    code_("str r1, [sp, #{}]", int{kStreamed});
    code_("str r2, [sp, #{}]", int{kOutput});
    code_("str r3, [sp, #{}]", int{kTile});
    int64_t cycles = 30 + write_copy();

    code_("ldr r0, [sp, #{}]", int{kStreamed});
    if (const int64_t pairs = shape_.streamed_lines / 2; pairs > 0) {
      add_constant(code_, "r2", "r0", 2 * pairs * shape_.depth * bytes_);
      code_("str r2, [sp, #{}]", int{kStreamed});
      const int top = code_.here();
      cycles += pairs * (write_products(2) + 3);
      code_("bne {}b", top);
    }
    if (shape_.streamed_lines % 2 == 1) cycles += write_products(1);
    code_("add sp, #{}", int{kFrameBytes});
    code_("pop {{r4-r11, pc}}");
    return {code_.text(), tile_bytes(shape_.depth), cycles};
  }

 private:
  // kStreamed is that operand's start at first, and later the end of its last pair of lines.
  enum Slot : uint8_t {
    kStreamed = 0,
    kOutput = 4,
    kTile = 8,
    kTileStop = 12,
    kStarts = 16,
    kFrameBytes = 28
  };

  bool wide() const { return !rescale_; }
  int64_t tile_bytes(int64_t depth) const {
    return shape_.tiled_lines * (depth / 4 * 8 + depth % 4 * 4);
  }
  // Of a line's word, in the tile from depth k on.
  int64_t tile_offset(int64_t k, int64_t line) const { return tile_bytes(k) + 4 * line; }

  // Runs `write(block, depth)` over the whole depth, in a loop and then the rest, with r1 in the
  // tile. Returns the cycles, and moves r0 by `step` for each value that the loop took.
  template <typename Write>
  int64_t write_depth(const std::vector<Register>& free, int64_t body, int64_t step,
                      const Write& write) {
    const int64_t looped = looped_depth(body);
    int64_t cycles = 0;
    if (looped > 0) {
      add_constant(code_, "r2", "r1", tile_bytes(looped));
      code_("str r2, [sp, #{}]", int{kTileStop});
      Block loop(free, pipeline_);
      write(loop, body);
      const Register stop = loop.load("ldr", "sp", kTileStop);
      add_constant(loop, "r0", "r0", body * step);
      add_constant(loop, "r1", "r1", tile_bytes(body));
      loop("cmp r1, {}", stop);
      code_(".p2align 2");
      const int top = code_.here();
      cycles = looped / body * (loop.emit(code_) + 3);
      code_("bne {}b", top);
    }
    Block rest(free, pipeline_);
    write(rest, shape_.depth - looped);
    return cycles + rest.emit(code_);
  }
  int64_t looped_depth(int64_t body) const {
    return shape_.depth < 2 * body ? 0 : shape_.depth / body * body;
  }

  // Four values of a line from `offset` on, as the two words that the streamed ones will meet.
  std::array<Register, 2> load_four(Block& block, Cursor& input, int64_t offset) const {
    const auto load = [&](std::string_view mnemonic, int64_t k) {
      return input.load(mnemonic, offset + k * shape_.tiled_depth_step);
    };
    if (shape_.tiled_depth_step == bytes_) {
      if (wide()) return {load("ldr", 0), load("ldr", 2)};
      const std::array<Register, 2> words = {load("ldr", 0), block.fresh()};
      block("sxtab16 {}, r11, {}, ror #8", words[1], words[0]);
      block("sxtab16 {0}, r11, {0}", words[0]);
      return words;
    }
    std::array<Register, 4> values;
    for (int64_t k = 0; k < 4; ++k) values[k] = load(wide() ? "ldrsh" : "ldrsb", k);
    if (wide()) std::swap(values[1], values[2]);
    for (const size_t i : {0, 1}) {
      block("pkhbt {0}, {0}, {1}, lsl #16", values[i], values[i + 2]);
      if (!wide()) block("sadd16 {0}, {0}, r11", values[i]);
    }
    return {values[0], values[1]};
  }

  // r11 holds the negated zero point twice, r10 the streamed one likewise, r12 and lr the starts.
  int64_t write_copy() {
    const std::array<Register, kLinesAtOnce> starts = {"r12", "lr"};
    const bool sums = shape_.streamed_zero_point != 0;
    code_("mov r1, r3");
    for (const auto& [to, zero_point] : {std::pair("r11", shape_.tiled_zero_point),
                                         std::pair("r10", shape_.streamed_zero_point)}) {
      code_("movw {}, #{}", to, -zero_point & 0xFFFF);
      code_("movt {}, #{}", to, -zero_point & 0xFFFF);
    }
    for (const Register& start : starts) code_("mov {}, #0", start);
    const auto copy = [&](Block& block, int64_t depth) {
      for (int64_t line = 0; line < shape_.tiled_lines; ++line) {
        Cursor input(block, "r0");
        for (int64_t k = 0; k < depth; k += k + 4 <= depth ? 4 : 1) {
          const int64_t offset = line * shape_.tiled_line_step + k * shape_.tiled_depth_step;
          if (k + 4 <= depth) {
            int64_t at = tile_offset(k, line);
            for (const Register& word : load_four(block, input, offset)) {
              block("str {}, [r1, #{}]", word, std::exchange(at, at + 4 * shape_.tiled_lines));
              if (sums) block("smlad {0}, {1}, r10, {0}", starts[line], word);
            }
            continue;
          }
          const Register value = input.load(wide() ? "ldrsh" : "ldrsb", offset);
          add_constant(block, value, value, -shape_.tiled_zero_point);
          block("str {}, [r1, #{}]", value, tile_offset(k, line));
          if (sums) block("smlabb {0}, {1}, r10, {0}", starts[line], value);
        }
      }
    };
    const int64_t cycles = write_depth({"r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9"}, kCopyDepth,
                                       shape_.tiled_depth_step, copy);
    for (int64_t line = 0; line < shape_.tiled_lines; ++line) {
      code_("str {}, [sp, #{}]", starts[line], kStarts + 4 * line);
    }
    return cycles;
  }

  // `sums` are by streamed line, then tiled line; a 64-bit one is "low, high".
  void write_steps(Block& block, const std::vector<std::string>& sums, int64_t depth) const {
    const int64_t lines = shape_.tiled_lines;
    std::vector<Cursor> inputs(sums.size() / lines, Cursor(block, "r0"));
    const auto load = [&](std::string_view mnemonic, int64_t line, int64_t k) {
      return inputs[line].load(mnemonic, (line * shape_.depth + k) * bytes_);
    };
    // One tile word of each tiled line, by one value or pair of each streamed line.
    const auto accumulate = [&](int64_t at, bool pair, const std::vector<Register>& values) {
      for (int64_t t = 0; t < lines; ++t) {
        const Register word = block.load("ldr", "r1", at + 4 * t);
        for (size_t s = 0; s < values.size(); ++s) {
          const std::string& sum = sums[s * lines + t];
          if (wide()) {
            block("smlal{} {}, {}, {}", pair ? "d" : "bb", sum, word, values[s]);
          } else {
            block("smla{0} {1}, {2}, {3}, {1}", pair ? "d" : "bb", sum, word, values[s]);
          }
        }
      }
    };
    for (int64_t k = 0; k < depth; k += k + 4 <= depth ? 4 : 1) {
      const bool four = k + 4 <= depth;
      std::vector<Register> first;
      std::vector<Register> second;
      for (int64_t s = 0; s < std::ssize(inputs); ++s) {
        first.push_back(load(four ? "ldr" : wide() ? "ldrsh" : "ldrsb", s, k));
      }
      for (int64_t s = 0; four && !wide() && s < std::ssize(inputs); ++s) {
        block("sxtb16 {}, {}, ror #8", second.emplace_back(block.fresh()), first[s]);
        block("sxtb16 {0}, {0}", first[s]);
      }
      accumulate(tile_offset(k, 0), four, first);
      for (int64_t s = 0; four && wide() && s < std::ssize(inputs); ++s) {
        second.push_back(load("ldr", s, k + 2));
      }
      if (four) accumulate(tile_offset(k, lines), true, second);
    }
  }

  // (sum * mantissa + half) >> shift, clamped, in `high`.
  void finish_wide(Block& block, const Register& low, const Register& high) const {
    const thumb::Filters& output = shape_.output;
    const Multiplier& factor = output.channels[0].multiplier;
    const int shift = 15 - factor.exponent;
    const int64_t addend =
        (1 - 2 * int64_t{clamp_origin(output.dtype, output.clamp)}) * (int64_t{1} << (shift - 1));
    const Register mantissa = block.constant(factor.short_mantissa());
    const Register result = block.constant(static_cast<int32_t>(addend));
    block("mla {0}, {0}, {1}, {2}", high, mantissa,
          block.constant(static_cast<int32_t>(addend >> 32)));
    block("umlal {}, {}, {}, {}", result, high, low, mantissa);
    if (shift < 32) {
      block("ssat {0}, #{1}, {0}", high, shift);
      block("lsl {0}, {0}, #{1}", high, 32 - shift);
      block("orr {0}, {0}, {1}, lsr #{2}", high, result, shift);
    }
    saturate(block, high, std::max(shift - 32, 0), output.dtype, output.clamp);
  }

  // Leaves the flags equal after the last pair of lines.
  int64_t write_products(int64_t streamed) {
    const int64_t count = streamed * shape_.tiled_lines;
    std::vector<Register> free = {"r2", "r3", "r4",  "r5",  "r6",  "r7",
                                  "r8", "r9", "r10", "r11", "r12", "lr"};
    const std::vector<Register> held(free.end() - count * bytes_, free.end());
    free.resize(free.size() - held.size());
    std::vector<std::string> sums;
    code_("ldr r1, [sp, #{}]", int{kTile});
    for (int64_t i = 0; i < std::ssize(held); ++i) {
      code_("ldr {}, [sp, #{}]", held[i], kStarts + 4 * (i % shape_.tiled_lines));
      if (!wide()) sums.push_back(held[i]);
      if (wide() && i % 2 == 1) sums.push_back(held[i - 1] + ", " + held[i]);
    }
    const int64_t cycles =
        1 + std::ssize(held) +
        write_depth(free, kProductDepth, bytes_,
                    [&](Block& block, int64_t depth) { write_steps(block, sums, depth); });

    free.emplace_back("r1");
    Block block(free, pipeline_);
    std::vector<Register> values;
    for (const Register& physical : held) values.push_back(block.adopt(physical));
    const Register output = block.load("ldr", "sp", kOutput);
    const Register stop = wide() ? Register{} : block.load("ldr", "sp", kStreamed);
    Cursor outputs(block, output);
    const auto constants = wide() ? Rescale::Constants{} : rescale_->load(block, {}, 0, 0, 1, {});
    for (int64_t i = 0; i < count; ++i) {
      const Register& value = values[(i + 1) * bytes_ - 1];
      if (wide()) {
        finish_wide(block, values[2 * i], value);
      } else {
        rescale_->align(block, value, 0);
        rescale_->finish(block, value, constants);
      }
      block("str{} {}, {}", wide() ? 'h' : 'b', value,
            outputs.at(i / shape_.tiled_lines * shape_.output_streamed_step +
                       i % shape_.tiled_lines * shape_.output_tiled_step));
    }
    add_constant(block, output, output, streamed * shape_.output_streamed_step);
    block("str {}, [sp, #{}]", output, int{kOutput});
    add_constant(block, "r0", "r0",
                 (streamed * shape_.depth - looped_depth(kProductDepth)) * bytes_);
    block("cmp r0, {}", wide() ? block.load("ldr", "sp", kStreamed) : stop);
    return cycles + block.emit(code_);
  }

  const thumb::LinesShape& shape_;
  Pipeline pipeline_;
  std::optional<Rescale> rescale_;  // for 8 bits
  int64_t bytes_;
  Assembly code_;
};

std::optional<thumb::LinesCode> write_lines(Pipeline pipeline, const thumb::LinesShape& shape) {
  if (shape.output.dtype == DType::Int8) {
    return LinesWriter(shape, Rescale::plan(shape.output, {0}), pipeline).write();
  }
  const thumb::Filter& channel = shape.output.channels[0];
  const bool fits = channel.multiplier.mantissa >= 0 && channel.multiplier.exponent <= 12 &&
                    channel.sums.bound() < int64_t{1} << 47;
  return fits ? std::optional(LinesWriter(shape, std::nullopt, pipeline).write()) : std::nullopt;
}

}  // namespace

Lowering lower_matmul(const Layer& layer) {
  return thumb::lower_matmul(layer, kLinesAtOnce,
                             std::bind_front(write_lines, pipeline_of(layer.target)));
}

}  // namespace thimble::dsp
